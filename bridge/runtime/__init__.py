"""What Python does for the cluster kernels: compile for new inputs, and decide which engine answers."""
