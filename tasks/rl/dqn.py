"""Deep Q-learning: act ε-greedily, store each transition, and fit Q to a batch of stored transitions.

    target = return + discount · max Q⁻(s′, ·)

Q⁻ is the target network: a copy of Q that is refreshed at intervals, so that the targets stay fixed
while Q moves toward them. The replay buffer gives the n-step return and its discount.
"""

import math
import time
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minidl import Objective, Sequential
from minidl.interfaces import Stepper
from minidl.objective import Counts
from minidl.tasks.rl.games import Game
from minidl.tasks.rl.loss import TemporalDifference
from minidl.tasks.rl.policy import Episodes, q_values
from minidl.tasks.rl.replay import Batch, ReplayBuffer
from minidl.training import begin_run
from minidl.validation import require_whole

RUNAWAY = 100
"""No true Q-value exceeds max |r| / (1 − γ). A run has diverged if its Q-values are this many times more."""


@dataclass(frozen=True)
class DQNSettings:
    """The defaults suit CartPole. Steps are counted in the environment, not in the optimizer."""

    steps: int = 50_000
    batch_size: int = 128
    gamma: float = 0.99
    n_step: int = 3
    buffer: int = 50_000
    """Frames that the replay buffer holds."""
    warmup: int = 1000
    """Steps of random play before the first update."""
    train_every: int = 4
    target_every: int = 200
    epsilon_start: float = 1.0
    epsilon_end: float = 0.05
    exploration: float = 0.2
    """The fraction of the run over which ε falls from its start to its end."""
    evaluation_episodes: int = 20
    """Episodes in each of the evaluations that pick the checkpoint to keep."""
    fresh_episodes: int = 100
    """Episodes whose mean is the reported return."""

    def __post_init__(self) -> None:
        fractions = ("gamma", "epsilon_start", "epsilon_end", "exploration")
        for name, value in vars(self).items():
            if name in fractions:
                if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                    raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
            else:
                require_whole(0 if name == "warmup" else 1, **{name: str(value) if value is None else value})
        if not self.updates:
            raise ValueError(f"{self.steps} steps allow no update after a warmup of {self.warmup}: take more")

    @property
    def updates(self) -> int:
        return max(self.steps - self.warmup, 0) // self.train_every

    def epsilon(self, step: int) -> float:
        if step < self.warmup:
            return 1.0
        done = min(step / max(self.exploration * self.steps, 1), 1)
        return self.epsilon_start + done * (self.epsilon_end - self.epsilon_start)


@dataclass
class Counters:
    steps: int = 0
    updates: int = 0
    episode: int = 0
    actions: list[int] = field(default_factory=list)
    """The actions of the current episode. A resumed run repeats them to restore the environment."""
    evaluations: Counts = field(default_factory=Counts)


class Update(NamedTuple):
    loss: float
    """The batch's mean δ² before the step. It is not finite once the run has diverged."""
    q_value: float
    """The batch's mean of max Q⁻(s′, ·)."""
    seconds: float
    """The time of the optimizer's step, without that of drawing the batch."""


class DQN:
    """Trains `model` in place, one environment step at a time. The model's inputs are `game.inputs`."""

    def __init__(
        self, game: Game, model: Sequential, optimizer: Stepper, settings: DQNSettings, seed: int = 0
    ) -> None:
        require_whole(0, seed=seed)
        game.require_fit(model)
        self.game, self.model, self.optimizer = game, model, optimizer
        self.settings, self.seed = settings, seed
        self.target = model.to()
        self.rng = np.random.default_rng(seed)
        self.counters = Counters()
        self.env = game.make()
        frame = self.reset()
        # A short run needs less room: a step adds one frame, or two if it ends an episode.
        capacity = min(settings.buffer, 2 * settings.steps + game.stack + settings.n_step)
        self.replay = ReplayBuffer(
            capacity, frame, stack=game.stack, gamma=settings.gamma, n_step=settings.n_step
        )
        self.replay.begin(frame)
        # An epoch is one full buffer, and at least two steps: one step per epoch means full batch.
        begin_run(optimizer, model, settings.updates, max(2, settings.buffer // settings.batch_size))

    def step(self) -> Update | None:
        """Act once and, when it is time, update."""
        settings, counters = self.settings, self.counters
        self.act(self.choose(settings.epsilon(counters.steps)))
        counters.steps += 1
        if counters.steps % settings.target_every == 0:
            self.target.params = self.model.params
        learning = counters.steps - settings.warmup
        return self.update() if learning > 0 and learning % settings.train_every == 0 else None

    def choose(self, epsilon: float) -> int:
        if self.rng.random() < epsilon:
            return self.game.random_action(self.rng)
        return int(q_values(self.model, self.game.inputs(self.replay.state)).argmax())

    def act(self, action: int) -> None:
        frame, reward, terminated, truncated, _ = self.env.step(action)
        self.replay.add(action, float(reward) / self.game.reward_unit, frame, terminated)
        self.counters.actions.append(action)
        if terminated or truncated:
            self.next_episode()

    def update(self) -> Update:
        batch = self.replay.sample(self.rng, self.settings.batch_size)
        future = self.future_values(batch)
        q_value = float(future.sum()) / len(future)
        if not self.is_plausible(q_value):
            return Update(math.nan, math.nan, 0.0)
        objective = self.objective(batch, future)
        start = self.clock()
        step = self.optimizer.step(objective, self.model.params)
        loss = float(step.loss) if step.valid else math.nan
        self.counters.updates += 1
        unit = self.game.reward_unit
        return Update(loss * unit**2, q_value * unit, self.clock() - start)

    def is_plausible(self, q_value: float) -> bool:
        largest_q = max(self.replay.largest_reward, 1.0) / max(1 - self.settings.gamma, 1e-3)
        return abs(q_value) <= RUNAWAY * largest_q

    def future_values(self, batch: Batch) -> NDArray[Any]:
        """max Q⁻(s′, ·) for each transition."""
        return np.asarray(q_values(self.target, self.game.inputs(batch.next_states)).max(axis=1))

    def objective(self, batch: Batch, future: NDArray[Any]) -> Objective:
        y = np.array([batch.actions, batch.returns + batch.discounts * future]).T
        objective = Objective(self.model, TemporalDifference(), self.game.inputs(batch.states), y)
        objective.counts = self.counters.evaluations
        return objective

    def clock(self) -> float:
        """A time in seconds that does not advance while kernels compile."""
        return time.perf_counter() - self.model.backend.compile_seconds

    def state(self) -> dict[str, Any]:
        """Everything that changes, for a checkpoint. After restoring it, call `resume`."""
        weights = {"w": self.model.params, "target": self.target.params}
        return weights | {name: getattr(self, name) for name in ("optimizer", "replay", "rng", "counters")}

    def reset(self) -> NDArray[Any]:
        """Start the current episode from its seed, and return its first frame."""
        return np.asarray(self.env.reset(seed=Episodes.TRAINING.seed(self.seed, self.counters.episode))[0])

    def resume(self) -> None:
        """Bring the environment back to where the checkpoint left it, by repeating the episode's actions.

        An environment that ignores its seed arrives somewhere else. Then a new episode begins.
        """
        frame, over = self.reset(), False
        for action in self.counters.actions:
            frame, _, terminated, truncated, _ = self.env.step(action)
            if over := terminated or truncated:
                break
        if over or not np.array_equal(frame, self.replay.state[0, -1]):
            self.next_episode()

    def next_episode(self) -> None:
        self.counters.episode += 1
        self.counters.actions.clear()
        self.replay.begin(self.reset())
