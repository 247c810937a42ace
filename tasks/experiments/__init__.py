"""Experiments made of runs: `train`, `compare`, `tune` and `gradcheck`."""
