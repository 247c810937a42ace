"""The source has no import cycle, and its top folders import only downwards.

Imports are read from the text, so those inside functions and under TYPE_CHECKING count too.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["minidl", "optim", "tasks", "bench"]  # from the bottom up


def source_files():
    """Each module's file, by the name under which it is imported."""
    files = {}
    for folder in FOLDERS:
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.resolve().relative_to(ROOT.resolve()).with_suffix("").parts
            name = ".".join(parts if parts[0] == "minidl" else ("minidl", *parts))
            files[name.removesuffix(".__init__")] = path
    return files


def imported(text, modules):
    """Those of `modules` that a text imports. `from a import b` means a.b if that is a module, or else a."""
    found = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "write imports in full, so that they can be read here"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in modules else node.module for name in names}
    return found & set(modules)


def height(module):
    folder = (module + ".").split(".")[1]
    return FOLDERS.index(folder) if folder in FOLDERS else 0


@pytest.fixture(scope="module")
def imports():
    files = source_files()
    return {name: imported(path.read_text(encoding="utf-8"), files) for name, path in files.items()}


def test_hidden_imports_are_found():
    text = "if TYPE_CHECKING:\n    from a import b\ndef f():\n    import c\n    from d import name"
    assert imported(text, ["a", "a.b", "c", "d"]) == {"a.b", "c", "d"}


def test_no_modules_import_each_other_in_a_cycle(imports):
    assert "minidl.model" in imports["minidl"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_each_top_folder_imports_only_from_those_below_it(imports):
    assert {height(name) for name in imports} == {0, 1, 2, 3}
    assert [(a, b) for a in imports for b in imports[a] if height(b) > height(a)] == []
