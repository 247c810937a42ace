"""Q-learning, with a table and with a network. Importing this package registers Flappy Bird in Gymnasium."""

from minidl.tasks.rl.dqn import DQN, DQNSettings
from minidl.tasks.rl.games import find
from minidl.tasks.rl.loss import TemporalDifference
from minidl.tasks.rl.playing import play
from minidl.tasks.rl.running import defaults, run
from minidl.tasks.rl.tabular import q_learning

__all__ = ["DQN", "DQNSettings", "TemporalDifference", "defaults", "find", "play", "q_learning", "run"]
