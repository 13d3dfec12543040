"""TensorFlow's ops, each written once over primitives. `registry` says how to write one."""
