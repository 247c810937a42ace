"""`minidl sample`: text from a trained `shakespeare` model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def sample(
    run: Annotated[Path, Argument(metavar="DIR|FILE", help="A run's folder, or a saved model.")],
    prompt: Annotated[str, Option(metavar="TEXT", help="The start of the text.", show_default=False)] = "\n",
    length: Annotated[int, Option(min=0, metavar="N", help="How many characters to add.")] = 500,
    temperature: Annotated[float, Option(metavar="T", help="Lower is safer, and higher more varied.")] = 0.8,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the random draws.")] = 0,
) -> None:
    """Write text with a trained shakespeare model."""
    from minidl import load
    from minidl.tasks import text

    model = load(run / "checkpoint.npz" if run.is_dir() else run, backend="numpy")
    print(text.sample(model, prompt, length=length, temperature=temperature, seed=seed))
