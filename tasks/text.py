"""Text from a model that predicts the next character."""

import numpy as np

from minidl import Embedding, Positions, Sequential
from minidl.tasks.data.builtin import CONTEXT
from minidl.validation import require_whole, within


def sample(
    model: Sequential, prompt: str = "\n", *, length: int = 500, temperature: float = 0.8, seed: int = 0
) -> str:
    """`prompt` and `length` more characters, each drawn with the probabilities softmax(z / temperature).

    `model.classes` must be the characters. At a temperature of 0, the likeliest one is always taken.
    """
    require_whole(0, length=length)
    within("temperature", temperature, 0)
    if not isinstance(model.layers[0], Embedding):
        raise ValueError("this is not a model of text: its first layer is not an Embedding")
    if model.classes is None:
        raise ValueError("the model does not know its characters: set model.classes to the data set's")
    characters = [str(name) for name in model.classes]
    if unknown := sorted(set(prompt) - set(characters)):
        raise ValueError(f"the prompt holds {''.join(unknown)!r}, which the model does not know")
    if not prompt:
        raise ValueError("the prompt needs at least one character")

    model = model.to("numpy")  # It need not compile anything for each new length of the text.
    context = next((layer.length for layer in model.layers if isinstance(layer, Positions)), CONTEXT)
    ids, rng = [characters.index(character) for character in prompt], np.random.default_rng(seed)
    for _ in range(length):
        z = model(np.array([ids[-context:]]))[0, -1]
        if not np.isfinite(z).all():
            raise ValueError("the model's outputs are not finite: its training diverged")
        # The largest of z + T·(Gumbel noise) is a draw from softmax(z / T).
        ids.append(int(np.argmax(z + temperature * rng.gumbel(size=len(z)))))
    return "".join(characters[i] for i in ids)
