"""TensorFlow's file formats. Nothing here knows how to run a graph."""
