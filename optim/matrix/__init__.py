"""Methods that treat the weights of each layer as a matrix."""
