"""The central difference behind the default derivatives of a user's layer or loss."""

from collections.abc import Callable, Sequence

from minidl.interfaces import Array, ArrayModule

RELATIVE_STEP = 1e-6


def derivative_along(
    xp: ArrayModule, f: Callable[..., list[Array]], points: Sequence[Array], moves: Sequence[Array]
) -> list[Array]:
    """The derivative of each result of f(*points), as the points move along `moves`. It works in float64.

    The points move one at a time, because each needs a step that suits its own size.
    """

    def moved(i: int, step: Array) -> list[Array]:
        return f(*(point.astype("float64") + (step if i == j else 0) for j, point in enumerate(points)))

    centre = moved(0, 0)
    derivatives: list[Array] = [0] * len(centre)
    for i, (point, move) in enumerate(zip(points, moves)):
        size, speed = (xp.abs(a).max().astype("float64") for a in (point, move))
        h = RELATIVE_STEP * (size + (size == 0)) / (speed + (speed == 0))
        step = h * move.astype("float64")
        for k, (behind, here, ahead) in enumerate(zip(moved(i, -step), centre, moved(i, step))):
            derivatives[k] = derivatives[k] + central(xp, (here - behind) / h, (ahead - here) / h)
    return derivatives


def central(xp: ArrayModule, left: Array, right: Array) -> Array:
    """The mean of the two slopes. If f jumps on one side, as a ReLU's gradient does, the other side's."""
    smaller = xp.where(abs(left) < abs(right), left, right)
    return xp.where(abs(right - left) > 100 * abs(smaller), smaller, (left + right) / 2)
