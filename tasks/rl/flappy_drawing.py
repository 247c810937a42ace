"""Flappy Bird's two pictures: the grey one that an agent sees, and the coloured one for people."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from minidl.tasks.rl.flappy_world import GROUND, HEIGHT, WIDTH, Box, World

SIDE = 84
BIRD_GREY, PIPE_GREY = 255, 96  # on black; the bird is small, so it is the brightest

SKY, SAND, GRASS, PIPE, INK = "#bfe6f2", "#e3d29b", "#6fae4b", "#3f9b6e", "#22333b"
FEATHERS, WING, BEAK = "#f6c340", "#e0962b", "#e4572e"


def observation(world: World) -> NDArray[np.uint8]:
    """The part above the ground, 84×84. Edges are shaded by area, so a move of one screen pixel shows."""
    grey = np.zeros((SIDE, SIDE), np.float32)
    for box, level in [*((box, PIPE_GREY) for box in world.obstacles), (world.bird, BIRD_GREY)]:
        rows, heights = _coverage(box.top, box.bottom, GROUND)
        columns, widths = _coverage(box.left, box.right, WIDTH)
        grey[rows, columns] += heights[:, None] * (level * widths)
    return np.asarray(np.minimum(grey + 0.5, 255), np.uint8)


@cache
def _coverage(start: int, stop: int, length: int) -> tuple[slice, NDArray[np.float32]]:
    """Of 84 equal cells in [0, length]: those that [start, stop] touches, and the fraction it covers."""
    fractions = np.diff(np.clip(np.linspace(0, length, SIDE + 1), start, stop)) * SIDE / length
    first, count = int(np.argmax(fractions > 0)), np.count_nonzero(fractions)
    cells = slice(first, first + count)
    return cells, fractions[cells].astype(np.float32)


def picture(world: World) -> NDArray[np.uint8]:
    """The whole screen in colour, (512, 288, 3)."""
    image = Image.new("RGB", (WIDTH, HEIGHT), SKY)
    pen = ImageDraw.Draw(image)
    for box in world.obstacles:
        pen.rectangle((box.left, box.top - 2, box.right - 1, box.bottom - 1), PIPE, INK, width=2)
    pen.rectangle((0, GROUND, WIDTH, HEIGHT), SAND)
    pen.rectangle((0, GROUND, WIDTH, GROUND + 10), GRASS)
    _draw_bird(pen, world.bird, rising=world.velocity < 0)
    pen.text((WIDTH / 2, (GROUND + HEIGHT) / 2), str(world.score), INK, anchor="mm", font_size=44)
    return np.array(image)


def _draw_bird(pen: ImageDraw.ImageDraw, box: Box, rising: bool) -> None:
    x, y = box.left, box.top
    pen.rounded_rectangle((x, y, box.right - 5, box.bottom - 1), 9, FEATHERS, INK, width=2)
    pen.polygon([(x + 26, y + 10), (box.right, y + 14), (x + 26, y + 18)], BEAK, INK)
    pen.polygon([(x + 4, y + 12), (x + 16, y + 12), (x + 6, y + (21 if rising else 4))], WING, INK)
    pen.ellipse((x + 19, y + 5, x + 23, y + 9), INK)
