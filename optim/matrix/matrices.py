"""A vector like w as one matrix per layer, and back."""

import numpy as np

from minidl.interfaces import Array, Problem


def layer_views(objective: Problem, v: Array) -> dict[str, list[Array]]:
    """Each weight with one row per output, followed by its bias as one more column."""
    views: dict[str, list[Array]] = {}
    for name, view in objective.unflatten(v).items():
        view, weight = view.reshape(len(view) if view.ndim else 1, -1), name.removesuffix("bias") + "weight"
        if weight in views and len(views[weight][0]) == len(view):
            views[weight].append(view)
        else:
            views[name] = [view]
    return views


def matrices(objective: Problem, v: Array) -> dict[str, Array]:
    """[W b] for each layer, under the name of W."""
    return {name: np.concatenate(views, axis=1) for name, views in layer_views(objective, v).items()}


def flattened(objective: Problem, by_name: dict[str, Array], like: Array) -> Array:
    """The inverse of `matrices`."""
    v = np.empty_like(like)
    for name, (W, *bias) in layer_views(objective, v).items():
        W[...] = by_name[name][:, : W.shape[1]]
        for b in bias:
            b[...] = by_name[name][:, W.shape[1] :]
    return v
