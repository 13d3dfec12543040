"""TensorLists, TensorArrays, stacks and optionals: Composites that vanish from a trace."""
