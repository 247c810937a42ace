"""Flappy Bird as a Gymnasium environment."""

from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from minidl.tasks.rl import flappy_drawing
from minidl.tasks.rl.flappy_world import FRAMES_PER_SECOND, World
from minidl.tasks.rl.window import Window

Pixels: TypeAlias = NDArray[np.uint8]

FLAPPY_BIRD = "minidl/FlappyBird-v0"
GLIDE, FLAP = 0, 1
FRAME_REWARD, PIPE_REWARD, CRASH_REWARD = 0.1, 1.0, -1.0


class FlappyBird(gym.Env[Pixels, Any]):
    """One step is one frame. Action 1 flaps and 0 does not; `info["score"]` counts the pipes passed."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": FRAMES_PER_SECOND}

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (flappy_drawing.SIDE,) * 2, np.uint8)
        self.action_space = gym.spaces.Discrete(2)
        self.render_mode = render_mode
        self._window: Window | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        super().reset(seed=seed)
        self.world = World(self.np_random)
        return self._observe(), {"score": 0}

    def step(self, action: Any) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        if action not in (GLIDE, FLAP):
            raise ValueError(f"Flappy Bird's actions are 0 (glide) and 1 (flap), not {action!r}")
        world, score = self.world, self.world.score
        world.advance(action == FLAP)
        reward = CRASH_REWARD if world.crashed else PIPE_REWARD if world.score > score else FRAME_REWARD
        return self._observe(), reward, world.crashed, False, {"score": world.score}

    def render(self) -> Any:
        if self.render_mode == "rgb_array":
            return flappy_drawing.picture(self.world)
        if self.render_mode == "human":
            self._window = self._window or Window("Flappy Bird", FRAMES_PER_SECOND)
            self._window.show(flappy_drawing.picture(self.world))
        return None

    def close(self) -> None:
        if self._window:
            self._window.close()
            self._window = None

    def _observe(self) -> Pixels:
        if self.render_mode == "human":
            self.render()
        return flappy_drawing.observation(self.world)


# A good player never crashes, so an episode is cut off after two minutes of play: 99 pipes.
gym.register(FLAPPY_BIRD, f"{__name__}:FlappyBird", max_episode_steps=120 * FRAMES_PER_SECOND)
