"""Models and checkpoints as `.npz` files, with no pickles."""
