"""DQN against Stable-Baselines3, Flappy Bird's frame rate, and the replay buffer's memory."""

import itertools
import time
import tracemalloc
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from minidl import optim
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, Skipped, require
from minidl.tasks import rl
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.rl.flappy import FLAPPY_BIRD
from minidl.tasks.rl.games import FLAPPY
from minidl.tasks.rl.replay import ReplayBuffer
from minidl.tasks.runs.results import Settings

STEPS, ROUNDS = 6000, 3
LEARNING_RATE, EPSILON = 1e-3, 0.05
TRANSITIONS = 100_000


def suite(options: Options) -> Table:
    cases: dict[str, Callable[[], Row]] = {
        "cartpole training": lambda: _training(options),
        "flappy frames with observations": lambda: {"minidl steps/s": isolated(_frames_per_second)},
        f"flappy replay buffer, {TRANSITIONS:,} transitions": lambda: {"MB": isolated(_buffer_megabytes)},
    }
    note = (
        "Both train 4→128→2 with Adam on a batch of 128 every 4 steps, copy the target every 200 and act "
        f"with ε = {EPSILON}; the best of {ROUNDS} runs of {STEPS:,} steps after the warm-up. "
        "Stable-Baselines3 gets the faster of one and all threads and of plain and fused Adam, no Monitor, "
        "and one-step returns, which cost it less than the three-step returns that minidl computes."
    )
    return Table("Games", {name: cases[name]() for name in options.select(cases)}, note)


def _training(options: Options) -> Row:
    ours = isolated(_our_steps_per_second)
    row: Row = {"minidl steps/s": ours}
    if options.peers:
        try:
            theirs = isolated(_peer_steps_per_second)
        except Skipped:
            return row | {"Stable-Baselines3 steps/s": "skipped"}
        row |= {"Stable-Baselines3 steps/s": theirs, "speedup": ours / theirs}
    return row


def _our_steps_per_second() -> float:
    """The loop behind `minidl train`, with its logging, by the wall clock from one update to the last."""
    own = rl.DQNSettings()
    agent = {"epsilon_start": EPSILON, "epsilon_end": EPSILON, "evaluation_episodes": 1, "fresh_episodes": 1}
    steps = own.warmup + own.train_every + STEPS
    settings = Settings(
        "cartpole", "adam", steps=steps, batch_size=own.batch_size, evaluations=1, agent=agent
    )

    def seconds() -> float:
        times = []
        rl.run(settings, optim.Adam(LEARNING_RATE), progress=lambda *_: times.append(time.perf_counter()))
        return times[-1] - times[0]

    return STEPS / min(seconds() for _ in range(ROUNDS))


def _peer_steps_per_second() -> float:
    require("stable_baselines3")
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv

    own = rl.DQNSettings()

    def seconds_per_step(threads: int, fused: bool, steps: int) -> float:
        torch.set_num_threads(threads)
        agent = DQN(
            "MlpPolicy",
            DummyVecEnv([lambda: gym.make("CartPole-v1")]),
            learning_rate=LEARNING_RATE,
            buffer_size=own.buffer,
            learning_starts=own.warmup,
            batch_size=own.batch_size,
            gamma=own.gamma,
            train_freq=own.train_every,
            target_update_interval=own.target_every,
            exploration_initial_eps=EPSILON,
            exploration_final_eps=EPSILON,
            policy_kwargs={"net_arch": [128], "optimizer_kwargs": {"fused": fused}},
            seed=0,
            device="cpu",
        )
        agent.learn(own.warmup + 100, log_interval=None)
        start = time.perf_counter()
        agent.learn(steps, log_interval=None, reset_num_timesteps=False)
        return (time.perf_counter() - start) / steps

    choices = itertools.product({1, torch.get_num_threads()}, (False, True))
    threads, fused = min(choices, key=lambda choice: seconds_per_step(choice[0], choice[1], STEPS // 4))
    return 1 / min(seconds_per_step(threads, fused, STEPS) for _ in range(ROUNDS))


def _frames_per_second() -> float:
    """Random play through `gymnasium.make`'s wrappers, resets included."""
    env = gym.make(FLAPPY_BIRD)
    env.reset(seed=0)
    flaps = (np.random.default_rng(0).random(20_000) < 0.08).astype(int).tolist()
    start = time.perf_counter()
    for flap in flaps:
        if any(env.step(flap)[2:4]):
            env.reset()
    return len(flaps) / (time.perf_counter() - start)


def _buffer_megabytes() -> float:
    """All that is allocated to hold that many transitions, in episodes as short as a beginner's."""
    frame, _ = FLAPPY.make().reset(seed=0)
    episode_length = 16
    tracemalloc.start()
    buffer = ReplayBuffer(TRANSITIONS + TRANSITIONS // episode_length, frame, stack=FLAPPY.stack)
    while len(buffer) < TRANSITIONS:
        buffer.begin(frame)
        for step in range(episode_length):
            buffer.add(0, 0.1, frame, terminated=step == episode_length - 1)
    return tracemalloc.get_traced_memory()[1] / 1e6
