"""Random ops, which give TensorFlow's numbers for the same seeds."""
