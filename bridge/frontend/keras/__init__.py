"""The way in through Keras's `model(x)` and `predict`."""
