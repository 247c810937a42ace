"""Differential equations whose solutions are known, as tasks for `train`, `tune` and `compare`."""
