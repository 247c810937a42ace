import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from minidl.tasks.rl import flappy_drawing
from minidl.tasks.rl.flappy import FLAPPY_BIRD
from minidl.tasks.rl.flappy_world import Pipe, World


@pytest.fixture
def world():
    return World(np.random.default_rng(0))


def pilot(world):
    """Flap just before sinking out of the next gap."""
    pipe = next(pipe for pipe in world.pipes if pipe.x + 52 > 57)
    return int(world.bird.bottom + world.velocity + 3 > pipe.gap_top + 100)


@pytest.mark.filterwarnings("error:.*WARN")
def test_passes_gymnasiums_checker(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gym.make(FLAPPY_BIRD).unwrapped)


def test_a_flap_sets_the_velocity_and_gravity_adds_one_up_to_ten(world):
    velocities = []
    for frame in range(23):
        world.advance(flap=frame == 0)
        velocities.append(world.velocity)
    assert velocities == [*range(-9, 11), 10, 10, 10]
    assert world.y == 244 + sum(velocities)


def test_the_ceiling_stops_the_bird_without_killing_it(world):
    for _ in range(40):
        world.advance(flap=True)
    assert (world.y, world.crashed) == (0, False)


@pytest.mark.parametrize(("y", "crashed"), [(119, True), (120, False), (196, False), (197, True)])
def test_the_bird_fits_the_gap_to_the_pixel(world, y, crashed):
    world.pipes, world.y, world.velocity = [Pipe(60, 120)], y, -1
    world.advance(flap=False)
    assert world.crashed == crashed


def test_pipes_keep_their_spacing_and_use_every_gap(world):
    tops = set()
    for _ in range(3000):
        world.advance(flap=False)
        assert set(np.diff([pipe.x for pipe in world.pipes])) <= {144}
        tops.add(world.pipes[-1].gap_top)
    assert tops == {100, 110, 120, 130, 140, 150, 160, 170}


def test_rewards_for_a_frame_a_pipe_and_a_crash():
    env = gym.make(FLAPPY_BIRD)
    env.reset(seed=0)
    rewards = [env.step(pilot(env.unwrapped.world))[1] for _ in range(150)]
    assert [frame for frame, reward in enumerate(rewards) if reward != 0.1] == [70, 106, 142]
    assert rewards[70] == 1

    terminated = False
    while not terminated:
        _, reward, terminated, truncated, info = env.step(0)
    assert (reward, truncated, info["score"]) == (-1, False, 3)


def test_the_observation_is_an_area_average_of_the_screen(world):
    for _ in range(85):
        world.advance(pilot(world))
    screen = np.zeros((404, 288))
    for box, grey in [*((box, 96) for box in world.obstacles), (world.bird, 255)]:
        screen[box.top : box.bottom, max(box.left, 0) : box.right] = grey
    rows = screen.repeat(21, axis=0).reshape(84, 101, 288).mean(axis=1)
    expected = rows.repeat(7, axis=1).reshape(84, 84, 24).mean(axis=2)
    assert np.abs(flappy_drawing.observation(world) - expected).max() <= 0.501


def test_an_unknown_action_is_refused():
    env = gym.make(FLAPPY_BIRD).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not 2"):
        env.step(2)
