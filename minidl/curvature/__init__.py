"""Second-order information about a network's objective: its Jacobian, its curvature and linear solvers."""
