"""Checkpoints of format version 1, which held an optimizer's attributes in place of its `state_dict`."""

import sys
from typing import Any

MOVED = {"minidl.tasks.results": "minidl.tasks.runs.results"}
"""Where modules have gone. The classes of the other modules that have moved are all in `minidl.optim`."""
ADDED = {"earlier_epochs": ["float", "0.0"], "unit": ["float", "1.0"]}
"""The state that version 1 did not have."""


def upgraded(entry: list[Any], fresh: Any) -> list[Any]:
    """One packed entry of a checkpoint, as it is written today. `fresh` is what it will be restored into."""
    entry = list(_renamed(entry))
    if entry[0] != "object" or not hasattr(fresh, "load_state_dict"):
        return entry
    saved, names = ADDED | entry[2], fresh.state_dict()
    if "STATE" in vars(type(fresh)):  # its settings come from the command, not from the file
        saved = {name: saved[name] for name in names}
    return ["dict", [[["plain", name], value] for name, value in saved.items()]]


def _renamed(entry: Any) -> Any:
    match entry:
        case ["object", ["minidl.training", "History"], attributes]:
            added = {"last": ["plain", None], "last_move": attributes["step"]}
            return ["object", ["minidl.status", "History"], attributes | added]
        case {"left": _, "mini_batches": _}:  # the attributes of a line-search method
            return {"previous" if name == "left" else name: _renamed(item) for name, item in entry.items()}
        case ["object" | "namedtuple" | "enum" as kind, [str(module), str(name)], content]:
            if module.startswith("minidl.") and module not in sys.modules:
                module = MOVED.get(module, "minidl.optim")
            return [kind, [module, name], _renamed(content)]
        case list():
            return [_renamed(item) for item in entry]
        case dict():
            return {name: _renamed(item) for name, item in entry.items()}
    return entry
