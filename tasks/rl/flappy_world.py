"""Flappy Bird's physics. Lengths are pixels, y points down, and the unit of time is one frame."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

WIDTH, HEIGHT, GROUND = 288, 512, 404
FRAMES_PER_SECOND = 30

BIRD_WIDTH, BIRD_HEIGHT, BIRD_X, START_Y = 34, 24, 57, 244
FLAP_VELOCITY, GRAVITY, MAX_VELOCITY = -9, 1, 10

PIPE_WIDTH, PIPE_SPACING, PIPE_SPEED = 52, 144, 4
GAP, GAP_TOPS = 100, range(100, 171, 10)


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def overlaps(self, other: Self) -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


@dataclass
class Pipe:
    x: int
    gap_top: int

    def halves(self) -> tuple[Box, Box]:
        right = self.x + PIPE_WIDTH
        return Box(self.x, 0, right, self.gap_top), Box(self.x, self.gap_top + GAP, right, GROUND)


class World:
    """One game, from the first frame to the crash."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.y = START_Y
        self.velocity = 0
        self.pipes = [self._new_pipe()]
        self.score = 0
        self.crashed = False

    @property
    def bird(self) -> Box:
        return Box(BIRD_X, self.y, BIRD_X + BIRD_WIDTH, self.y + BIRD_HEIGHT)

    @property
    def obstacles(self) -> list[Box]:
        return [half for pipe in self.pipes for half in pipe.halves()]

    def advance(self, flap: bool) -> None:
        """Play one frame."""
        self.velocity = FLAP_VELOCITY if flap else min(self.velocity + GRAVITY, MAX_VELOCITY)
        self.y = min(max(self.y + self.velocity, 0), GROUND - BIRD_HEIGHT)

        for pipe in self.pipes:
            pipe.x -= PIPE_SPEED
        if self.pipes[-1].x <= WIDTH - PIPE_SPACING:
            self.pipes.append(self._new_pipe())
        if self.pipes[0].x <= -PIPE_WIDTH:
            del self.pipes[0]

        bird = self.bird
        self.crashed = bird.bottom == GROUND or any(map(bird.overlaps, self.obstacles))
        # A pipe counts on the frame when its far edge falls behind the bird's tail.
        behind = BIRD_X - (self.pipes[0].x + PIPE_WIDTH)
        if not self.crashed and 0 <= behind < PIPE_SPEED:
            self.score += 1

    def _new_pipe(self) -> Pipe:
        return Pipe(WIDTH, GAP_TOPS[self.rng.integers(len(GAP_TOPS))])
