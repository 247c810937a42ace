"""What the suites share: cases, timing, processes and tables."""
