"""`minidl play`: watch an agent, or play yourself."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def play(
    game: Annotated[str, Argument(metavar="GAME|DIR", help="A game, or the folder of a run to watch.")],
    agent: Annotated[
        Path | None, Option(metavar="PATH", help="A run's folder or model. With none, you play flappy.")
    ] = None,
    gif: Annotated[Path | None, Option(metavar="FILE", help="Write a GIF, and open no window.")] = None,
    episodes: Annotated[int | None, Option(min=1, metavar="N", help="How many to play.")] = None,
    seconds: Annotated[float | None, Option(metavar="S", help="Stop after this much play.")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the episodes.")] = 0,
    backend: Annotated[str, Option(metavar="NAME", help="numba, numpy or cupy.")] = "numba",
) -> None:
    """Watch a trained agent, or play Flappy Bird yourself."""
    from minidl.tasks import rl
    from minidl.tasks.runs import folders

    if agent is None and Path(game).exists() and game not in ("cartpole", "flappy"):
        game, agent = folders.task_of(Path(game)), Path(game)
    scores = rl.play(game, agent, gif=gif, episodes=episodes, seed=seed, seconds=seconds, backend=backend)
    print(*scores, sep="\n")
