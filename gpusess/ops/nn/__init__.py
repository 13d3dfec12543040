"""Neural-network ops: convolution, pooling, normalization, activations and recurrent cells."""
