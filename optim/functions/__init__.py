"""`minimize` and `least_squares`: the optimizers on plain Python functions."""
