"""Watch an agent, in a window or as a GIF, or play Flappy Bird yourself."""

import io
import math
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from minidl import Sequential, load
from minidl.tasks.rl import games
from minidl.tasks.rl.games import Game
from minidl.tasks.rl.policy import Episode, Episodes, q_values
from minidl.tasks.rl.window import Window
from minidl.tasks.rl.wrappers import Env
from minidl.tasks.runs import folders
from minidl.validation import require_whole

GIF_SECONDS, LONGEST_GIF = 20, 120  # every frame stays in memory until the file is written


class GifRecorder:
    """Stands in for a window, and collects the pictures for a GIF."""

    def __init__(self, frames_per_second: int) -> None:
        self.frames_per_second = frames_per_second
        self.frames: list[Image.Image] = []

    def show(self, picture: NDArray[np.uint8]) -> None:
        self.frames.append(Image.fromarray(picture).quantize(32, Image.Quantize.FASTOCTREE))

    def save(self, path: Path) -> None:
        # A GIF counts hundredths of a second, so round each frame's start and not its length.
        starts = 10 * np.round(100 * np.arange(len(self.frames) + 1) / self.frames_per_second)
        first, *rest = self.frames
        file = io.BytesIO()
        first.save(file, "GIF", save_all=True, append_images=rest, duration=np.diff(starts).tolist(), loop=0)
        folders.write_new(path.parent, {path.name: file.getvalue()})


class ShowFrames(gym.Wrapper[Any, Any, Any, Any]):
    """Shows every frame, and ends the episode when the window is closed or the time is up."""

    def __init__(self, env: Env, screen: Window | GifRecorder, seconds: float) -> None:
        super().__init__(env)
        self.screen = screen
        self.frames_left = seconds * screen.frames_per_second

    @property
    def done(self) -> bool:
        return self.frames_left <= 0 or (isinstance(self.screen, Window) and self.screen.dismissed)

    def show(self) -> None:
        self.screen.show(np.asarray(self.env.render()))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.show()
        self.frames_left -= 1
        return observation, reward, terminated, truncated or self.done, info


def play(
    game: str,
    agent: Path | None = None,
    *,
    gif: Path | None = None,
    episodes: int | None = None,
    seed: int = 0,
    seconds: float | None = None,
    backend: str = "numba",
) -> list[str]:
    """Let `agent` (a run's folder or a model's file) or, without one, a person play. Returns the scores.

    An agent plays one episode by default; a person plays until the window is closed.
    """
    require_whole(1, episodes=episodes)
    require_whole(0, seed=seed)
    if seconds is not None and not 0 < seconds <= (LONGEST_GIF if gif else math.inf):
        raise ValueError(f"seconds must be above 0, and at most {LONGEST_GIF} for a GIF, not {seconds}")
    found = games.find(game).unscaled()  # a saved model does its own scaling
    if agent is None:
        if found.name != games.FLAPPY.name or gif:
            raise ValueError("name a trained agent: a person can play only flappy, and only in a window")
        return _person_plays(episodes, seed, seconds or math.inf)

    model = load(agent / "checkpoint.npz" if agent.is_dir() else agent, backend)
    found.require_fit(model)
    with closing(gym.make(found.env_id)) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError(f"{found.name} cannot be watched: its render_modes do not include 'rgb_array'")
    with closing(gym.make(found.env_id, render_mode="rgb_array")) as env:
        rate = env.metadata.get("render_fps", 30)
        if gif is None:
            with closing(Window(found.name, rate)) as window:
                shown = ShowFrames(env, window, seconds or math.inf)
                return _agent_plays(found, model, shown, episodes, seed)
        recorder = GifRecorder(rate)
        scores = _agent_plays(found, model, ShowFrames(env, recorder, seconds or GIF_SECONDS), episodes, seed)
        recorder.save(gif)
        return scores


def _agent_plays(
    game: Game, model: Sequential, shown: ShowFrames, episodes: int | None, seed: int
) -> list[str]:
    def greedy(episode: Episode) -> int:
        return int(q_values(model, game.inputs(np.array([episode.frames]))).argmax())

    return _scores(game.adapt(shown), game.stack, shown, greedy, episodes or 1, seed)


def _person_plays(episodes: int | None, seed: int, seconds: float) -> list[str]:
    env = gym.make(games.FLAPPY.env_id, render_mode="rgb_array", max_episode_steps=-1)
    with closing(Window("Space flaps, Esc quits", env.metadata["render_fps"])) as window:
        shown = ShowFrames(env, window, seconds)

        def keyboard(episode: Episode) -> int:
            if episode.score is None:  # no frame has been played: the bird waits for the first flap
                shown.show()
                while not (window.pressed or window.dismissed):
                    shown.show()
            return int(window.pressed)

        return _scores(shown, 1, shown, keyboard, episodes or math.inf, seed)


def _scores(
    env: Env, stack: int, shown: ShowFrames, policy: Callable[[Episode], int], episodes: float, seed: int
) -> list[str]:
    lines: list[str] = []
    while len(lines) < episodes and not shown.done:
        episode = Episode.begin(env, stack, Episodes.FRESH.seed(seed, len(lines)))
        while not episode.over:
            episode.act(policy(episode))
        score = "" if episode.score is None else f", score {episode.score:g}"
        ending = " (cut short)" if shown.done else ""
        lines.append(f"episode {len(lines) + 1}: return {episode.total_reward:.1f}{score}{ending}")
    return lines
