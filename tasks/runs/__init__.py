"""One run: its settings, its folder, its checkpoint and its result."""
