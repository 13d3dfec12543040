"""The session: TensorFlow's calling conventions over the runtime."""
