"""Gradient checks that choose their own step, tell a kink from a bug, and say what is wrong.

functions, networks              the checks that users call
identities, one_layer            relations between the derivatives of a layer, a loss or a model
arguments, matching, nested      which inputs have gradients, and which gradient belongs to which
verify                           the check behind all others
diagnosis, patterns, sums        name the mistake, from what `evidence` measures
neighborhood, calls              run the user's code safely, near one point
comparison, slopes               compare a gradient with finite differences that have error bars
"""
