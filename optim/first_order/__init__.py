"""Methods that use one gradient per step, and a learning rate."""
