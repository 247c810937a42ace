import numpy as np
import pytest

from minidl.tasks.rl.replay import ReplayBuffer


def contents(buffer):
    """Every transition that sampling can return."""
    batch = buffer.sample(np.random.default_rng(0), 2000)
    return {(tuple(s), a, r, d, tuple(s_next)) for s, a, r, d, s_next in zip(*batch)}


@pytest.mark.parametrize(("capacity", "stack", "n_step"), [(200, 4, 3), (23, 4, 3), (7, 4, 3), (9, 1, 1)])
def test_holds_the_same_transitions_as_a_plain_list(capacity, stack, n_step):
    rng = np.random.default_rng(1)
    buffer = ReplayBuffer(capacity, np.array(0), stack=stack, gamma=0.5, n_step=n_step)
    expected, first = set(), 0  # each frame is its own serial number
    for length, terminated in [(1, True), (9, False), (2, True), (30, True), (1, False), (6, True)]:
        actions, rewards = rng.integers(3, size=length), rng.integers(9, size=length)
        states = [tuple(first + max(t - k, 0) for k in reversed(range(stack))) for t in range(length + 1)]
        buffer.begin(np.array(first))
        for t in range(length):
            assert tuple(buffer.state[0]) == states[t]
            buffer.add(actions[t], rewards[t], np.array(first + t + 1), terminated and t == length - 1)
            k = min(n_step, length - t)
            total = sum(0.5**i * rewards[t + i] for i in range(k))
            discount = 0 if terminated and t + k == length else 0.5**k
            expected.add((states[t], actions[t], total, discount, states[t + k]))
        first += length + 1
        expected = {transition for transition in expected if transition[0][0] >= first - capacity}
        assert contents(buffer) == expected
        assert len(buffer) == len(expected)


def test_a_hundred_thousand_game_frames_are_stored_once_as_bytes():
    buffer = ReplayBuffer(100_000, np.zeros((84, 84), np.uint8), stack=4)
    assert sum(np.asarray(table).nbytes for table in vars(buffer).values()) < 1.02 * 100_000 * 84 * 84


def test_a_buffer_too_small_for_one_transition_is_refused():
    with pytest.raises(ValueError, match="one whole transition"):
        ReplayBuffer(6, np.array(0), stack=4, n_step=3)
