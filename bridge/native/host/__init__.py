"""TensorFlow's side of the core: the Grappler plugin, the cluster kernel and its tensors."""
