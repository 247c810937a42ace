"""Differential equations: a model's derivatives in its inputs, and the objective that is made from them."""
