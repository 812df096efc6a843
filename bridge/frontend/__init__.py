"""The ways into the bridge: the Grappler plugin, calls of functions, and Keras."""
