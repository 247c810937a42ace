"""Random changes to training images that leave their labels true, for `fit(..., augment=...)`."""

import numpy as np

from minidl.interfaces import Array

MAX_SHIFT = 2


def flip_and_shift(images: Array, rng: np.random.Generator) -> Array:
    """Mirror half of the (N, C, H, W) images, and move each by up to 2 pixels along each axis.

    The border that a move uncovers is 0, which is the mean colour of standardized images.
    """
    N, _, H, W = images.shape
    mirrored = (rng.random(N) < 0.5).tolist()
    shifts = rng.integers(-MAX_SHIFT, MAX_SHIFT + 1, (N, 2)).tolist()
    result = 0 * images
    for n, (down, right) in enumerate(shifts):
        image = images[n, :, :, ::-1] if mirrored[n] else images[n]
        result[n, :, _kept(down, H), _kept(right, W)] = image[:, _kept(-down, H), _kept(-right, W)]
    return result


def _kept(shift: int, length: int) -> slice:
    """The places along an axis that still hold a part of the image after this shift."""
    return slice(max(shift, 0), length + min(shift, 0))
