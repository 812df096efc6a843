"""What the bridge does to a function, whether its answers are right, and the function as a model of its own."""
