"""Methods for sums of squares, which take their curvature from the Jacobian."""
