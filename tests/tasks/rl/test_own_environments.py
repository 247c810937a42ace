"""Environments as users write them: CartPole with one habit changed, and a few of their own."""

import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Dict, Discrete

import minidl as dl
from minidl import optim
from minidl.tasks import rl
from minidl.tasks.rl import random_play
from minidl.tasks.rl.policy import Episodes, evaluate
from minidl.tasks.runs.checkpoint import Checkpoint
from minidl.tasks.runs.results import Settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Gymnasium's remarks on these habits

UNBOUNDED = Box(-np.inf, np.inf, (4,))
BRIEF = {"warmup": 40, "target_every": 50, "evaluation_episodes": 2, "fresh_episodes": 3}


class Pole(CartPoleEnv):
    def __init__(self, space=UNBOUNDED, observe=np.copy, pay=float, seeds=None, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.observation_space, self.observe, self.pay, self.seeds = space, observe, pay, seeds

    def reset(self, *, seed=None, options=None):
        return self.observe(super().reset(seed=next(self.seeds) if self.seeds else seed)[0]), {}

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return self.observe(observation), self.pay(reward), *ends, {"score": "not a number"}


class Corridor(gym.Env):
    """Each step adds `stride` to the position. The one reward comes at the last step."""

    action_space = Discrete(2, start=-1)

    def __init__(self, space, stride, length=5):
        self.observation_space, self.stride, self.length = space, stride, length

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.array([0]), {}

    def step(self, action):
        assert action in (-1, 0)
        self.t += 1
        return (
            np.array([self.t * self.stride]),
            float(self.t == self.length),
            self.t == self.length,
            False,
            {},
        )


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(random_play, "STEPS", 200)
    numbers = itertools.count()

    def register(kind, *arguments, **keywords):
        def make(**mode):
            return kind(*arguments, **keywords, **mode)

        spec = gym.envs.registration.EnvSpec(f"Own{next(numbers)}-v0", make)
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    return register


def train(task, model=None, checkpoint=None, stop=2.0, lr=0.01, **changes):
    def progress(fraction, _):
        if fraction >= stop:
            checkpoint.interrupted = True

    settings = Settings(task, "adam", steps=240, batch_size=16, evaluations=2, agent=BRIEF, backend="numpy")
    return rl.run(replace(settings, **changes), optim.Adam(lr), model, checkpoint, progress)


def reused(array):
    def observe(x):
        array[:] = x
        return array

    return observe


@pytest.mark.parametrize(
    "habit",
    [
        {"space": Box(-100, 100, (4,))},
        {"space": Box(-1e5, np.inf, (4,))},
        {"space": Box(0, 1e-3, (4,))},  # bounds that the environment does not keep
        {"space": Box(-np.inf, np.inf, (2, 2)), "observe": lambda x: x.reshape(2, 2)},
        {
            "space": Box(-np.inf, np.inf, (4,), float),
            "observe": lambda x: x.astype(float) * [1e6, 1, 1e-6, 9],
        },
        {"observe": reused(np.zeros(4, np.float32))},
        {"observe": lambda x: x.tolist()},
        {"pay": lambda r: np.array([r])},
    ],
)
def test_how_an_environment_is_written_does_not_change_the_run(habit, register):
    expected, result = train(register(Pole)), train(register(Pole, **habit))
    assert result.mean_return == expected.mean_return
    assert result.curves["q_value"].value == pytest.approx(expected.curves["q_value"].value, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_unit_of_the_rewards_changes_only_the_unit_of_the_results(unit, register, tmp_path):
    expected = train(register(Pole), None, Checkpoint(tmp_path / "a.npz"))
    result = train(register(Pole, pay=lambda r: unit * r), None, Checkpoint(tmp_path / "b.npz"))
    assert result.mean_return == pytest.approx(unit * expected.mean_return)
    assert result.train_loss == pytest.approx(unit**2 * expected.train_loss)
    a, b = (dl.load(tmp_path / name, "numpy")(np.ones((1, 4))) for name in ("a.npz", "b.npz"))
    assert b == pytest.approx(unit * a)


def test_a_saved_agent_plays_as_its_run_was_scored_and_can_be_trained_further(register, tmp_path):
    far_from_zero = {"space": Box(0, np.inf, (4,), float), "observe": lambda x: x.astype(float) + 1e9}
    task = register(Pole, **far_from_zero, pay=lambda r: 50 * r)
    game = rl.find(task)
    first = game.inputs(game.make().reset(seed=0)[0])
    assert np.abs(first).max() < 1 and np.ptp(first) > 0.01

    result = train(task, None, Checkpoint(tmp_path / "run.npz"), steps=800)
    saved = dl.load(tmp_path / "run.npz", "numpy")
    played = evaluate(game.unscaled(), saved, Episodes.FRESH, 0, 3)
    assert np.mean([episode.total_reward for episode in played]) == result.mean_return
    assert result.mean_return > 50 * 15  # an agent that cannot see the changes lasts 9 steps
    assert train(task, saved, lr=1e-12).mean_return == result.mean_return


def test_frames_are_stored_in_the_dtype_of_the_space_whatever_reset_returns(register):
    game = rl.find(register(Corridor, Box(0, 2, (1,)), 0.25))
    model = dl.Sequential(game.layers(), backend="numpy")
    dqn = rl.DQN(game, model, optim.SGD(), rl.DQNSettings(), seed=np.int64(1))
    for _ in range(3):
        dqn.step()
    assert dqn.replay.frames.dtype == np.float32
    assert dqn.replay.frames[:4, 0].tolist() == [0, 0.25, 0.5, 0.75]


def test_an_environment_that_ends_by_itself_is_played_to_its_end(register):
    game = rl.find(register(Corridor, Box(0, np.inf, (1,)), 1.0, length=1200))
    (episode,) = evaluate(game, dl.Sequential(game.layers(), backend="numpy"), Episodes.FRESH, 0, 1)
    assert episode.total_reward == 1


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        (Corridor, {"space": Box(0, 9, (1,), int), "stride": 0.5}, r"observation array\(\[0.5\]\)"),
        (Corridor, {"space": Box(0, 255, (1,), np.uint8), "stride": 100}, "300"),
        (Corridor, {"space": Box(0, np.inf, (1,)), "stride": np.inf}, "not finite"),
        (Pole, {"space": Discrete(3), "observe": lambda x: -1}, r"Discrete\(3\)"),
        (Pole, {"space": Dict(x=Box(-9, 9, (4,), int)), "observe": lambda x: {"x": x}}, "does not fit"),
        (Pole, {"observe": lambda x: x[:3]}, "does not fit"),
        (Pole, {"pay": lambda r: np.array([r, r])}, "one finite number"),
        (Pole, {"pay": lambda r: np.nan}, "one finite number"),
        (lambda env: env, {"env": Pole()}, "a new environment each time"),
    ],
)
def test_what_would_be_learned_wrongly_is_refused(kind, arguments, cause, register):
    with pytest.raises(ValueError, match=cause) as error:
        train(register(kind, **arguments))
    assert "\n" not in str(error.value)


def test_an_environment_that_ignores_its_seed_resumes_with_its_scaling_and_true_transitions(
    register, tmp_path, monkeypatch
):
    task, path = register(Pole, seeds=itertools.count()), tmp_path / "run.npz"
    with pytest.raises(KeyboardInterrupt):
        train(task, None, Checkpoint(path), stop=0.5)
    scaling = dl.load(path, "numpy").layers[0]
    assert rl.find(task).scale != scaling.scale

    add, errors = rl.dqn.ReplayBuffer.add, []

    def checked_add(replay, action, reward, frame, terminated):
        position, velocity = replay.state[0, 0, :2]
        errors.append(abs(position + 0.02 * velocity - frame[0]))  # CartPole's own law of motion
        add(replay, action, reward, frame, terminated)

    monkeypatch.setattr(rl.dqn.ReplayBuffer, "add", checked_add)
    assert train(task, None, Checkpoint(path)).status == "finished"
    assert len(errors) == 120 and max(errors) < 1e-6
    assert dl.load(path, "numpy").layers[0] == scaling


def test_an_environment_that_cannot_draw_is_not_played(register, tmp_path):
    dl.Sequential([dl.Dense(1, 2)], backend="numpy").save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match="cannot be watched"):
        rl.play(register(Corridor, Box(0, 9, (1,)), 1.0), tmp_path / "agent.npz", backend="numpy")
