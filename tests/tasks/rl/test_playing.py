import sys

import pytest
from PIL import Image, ImageSequence

import minidl as dl
from minidl.tasks.rl import play

pygame = pytest.importorskip("pygame")


@pytest.fixture
def glider(tmp_path):
    """A run's folder with an agent that never flaps."""
    model = dl.Sequential([dl.AvgPool2d(84), dl.Flatten(), dl.Dense(4, 2)])
    model.params = [0] * 8 + [1, 0]
    model.save(tmp_path / "checkpoint.npz")
    return tmp_path


@pytest.fixture
def keyboard(monkeypatch):
    """A window that nobody sees. Fill the list with the key that goes down in each frame, or None."""
    keys = []

    def events():
        key = keys.pop(0) if keys else None
        return [pygame.event.Event(pygame.KEYDOWN, key=key)] if key else []

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.event, "get", events)
    return keys


def test_a_gif_shows_every_frame_at_the_games_own_speed(glider):
    assert play("flappy", glider, gif=glider / "a.gif") == ["episode 1: return 0.8, score 0"]
    with Image.open(glider / "a.gif") as gif:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
        assert (gif.size, len(durations), sum(durations)) == ((288, 512), 19, 630)


def test_a_gif_of_cartpole_stops_when_its_time_is_up(tmp_path):
    dl.Sequential([dl.Dense(4, 2)]).save(tmp_path / "agent.npz")
    scores = play("cartpole", tmp_path / "agent.npz", gif=tmp_path / "a.gif", seconds=0.1, episodes=3)
    assert scores == ["episode 1: return 5.0 (cut short)"]


def test_a_gif_replaces_no_other_file(glider):
    gif = glider / "new" / "a.gif"
    for _ in range(2):
        play("flappy", glider, gif=gif, seconds=0.1)
    for path in (gif, glider / "checkpoint.npz"):
        before = path.read_bytes()
        with pytest.raises(FileExistsError, match=path.name):
            play("flappy", glider, gif=path, seconds=0.2)
        assert path.read_bytes() == before


def test_escape_ends_an_agents_game(glider, keyboard):
    keyboard += [None, None, None, pygame.K_ESCAPE]
    assert play("flappy", glider, episodes=5) == ["episode 1: return 0.4, score 0 (cut short)"]


def test_a_persons_bird_waits_for_the_first_flap(keyboard):
    keyboard += [None, None, pygame.K_SPACE]
    assert play("flappy", episodes=1) == ["episode 1: return 2.2, score 0"]  # 33 frames; 19 with no flap


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can be without a display")
def test_no_display_is_an_error_and_not_an_endless_wait(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(OSError, match="cannot open a window"):
        play("flappy")


def test_misuse_is_named(glider):
    with pytest.raises(ValueError, match="name a trained agent"):
        play("cartpole")
    with pytest.raises(ValueError, match="cartpole needs a model"):
        play("cartpole", glider)
    with pytest.raises(ValueError, match="at most 120 for a GIF"):
        play("flappy", glider, gif=glider / "a.gif", seconds=1e6)
