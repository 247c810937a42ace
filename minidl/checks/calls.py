"""Call the user's code on float64 copies, and detect mutated inputs, randomness, NaNs and wrong shapes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal, TypeAlias

import numpy as np

from minidl.backends import Backend
from minidl.checks.nested import Path, leaves, with_leaves
from minidl.checks.report import CheckReport
from minidl.checks.slopes import EPS, EPS32
from minidl.interfaces import Array, Shape

Arrays: TypeAlias = dict[str, Array]

REPEATS = 8
"""Calls that must agree. Unseeded dropout of a few numbers often repeats a mask once, but not this often."""


class CheckFailure(Exception):
    """A fault that makes it pointless to compare derivatives."""


@contextmanager
def reporting(title: str) -> Iterator[CheckReport]:
    """A new report, in which a `CheckFailure` becomes a fault."""
    report = CheckReport(title)
    try:
        yield report
    except CheckFailure as failure:
        report.faults.append(str(failure))
        if not report.errors:
            report.skipped["all gradients"] = "the fault ended the check"


@dataclass
class Differentiable:
    """A function of named arrays, with its derivative in reverse mode. Its methods use NumPy arrays.

    If `forward` returns several arrays in a container, the methods see them joined into one flat array.
    """

    forward: Callable[[Arrays], tuple[Any, Any]]
    """arrays ↦ (out, cache)"""
    backward: Callable[[Any, Any], Arrays]
    """(dout, cache) ↦ the gradients of ⟨dout, out⟩"""
    backend: Backend
    names: tuple[str, str] = ("forward", "backward")
    constants: Arrays = field(default_factory=dict)
    """Arrays that `forward` is given too, and that have no gradient."""
    form: Literal["backward", "gradient", "matrix"] = "backward"
    """What the user wrote: a backward pass, a gradient that takes no dout, or a Jacobian."""
    infinite: Arrays = field(default_factory=dict)
    """The inputs that hold ±inf. A point has zeros in those places, and each call puts ±inf back."""

    def output(self, point: Arrays) -> Array:
        return self._joined(self.forward(self._copies(point))[0])

    def output_shapes(self, point: Arrays) -> list[Shape]:
        return [a.shape for a in self._parts(self.forward(self._copies(point))[0]).values()]

    def checked_output(self, point: Arrays) -> Array:
        """The output, once it has proved finite and repeatable, and has left the inputs alone."""
        name = self.names[0]
        arrays = self._copies(point)
        out = self._joined(self.forward(arrays)[0])
        self._require_unchanged(name, arrays, self._copies(point))
        if not out.size:
            raise CheckFailure(f"the result of {name} is empty, so no gradient can be checked")
        visible = out != -np.inf  # a mask may set some of the outputs to −inf
        _require_finite(out[visible] if visible.any() else out, f"the result of {name}")
        for _ in range(REPEATS):
            _require_same(name, out, self.output(point))
        return out

    def checked_gradients(self, point: Arrays, dout: Array) -> Arrays:
        """The gradients, once they have proved finite, repeatable and of the right shapes."""
        gradients, again = self.gradients(point, dout), self.gradients(point, dout)
        for name, x in point.items():
            hint = _shape_hint(name, point, gradients, dout)
            require_shape(gradients[name], x.shape, f"the gradient in {name}", hint)
            _require_finite(gradients[name], f"the gradient in {name}")
            _require_same(self.names[1], gradients[name], again[name])
        return gradients

    def gradients(self, point: Arrays, dout: Array) -> Arrays:
        returned = self.returned_gradients(point, dout)
        if absent := [name for name in point if returned.get(name) is None]:
            raise CheckFailure(f"{self.names[1]} returned no gradient for {', '.join(absent)}")
        return {name: self._to_host(returned[name]) for name in point}

    def returned_gradients(self, point: Arrays, dout: Array | None = None) -> Arrays:
        """Whatever backward returns, if it runs and leaves its inputs alone. With no dout, it is a trial."""
        name, arrays = self.names[1], self._copies(point)
        out, cache = self.forward(arrays)
        parts = self._parts(out)
        ends = np.cumsum([a.size for a in parts.values()])
        pieces = np.split(2 + np.cos(np.arange(ends[-1])) if dout is None else np.ravel(dout), ends[:-1])
        douts = {path: piece.reshape(a.shape) for (path, a), piece in zip(parts.items(), pieces)}
        given = {path: self.backend.asarray(a.copy()) for path, a in douts.items()}
        try:
            gradients = self.backward(with_leaves(out, dict.fromkeys(leaves(out)) | given), cache)
        except (ValueError, IndexError) as error:  # NumPy raises these for shapes that do not fit
            raise CheckFailure(f"{name} raised {type(error).__name__}: {error}") from error
        if dout is not None:
            self._require_unchanged(name, arrays, self._copies(point))
            for path, a in douts.items():
                self._require_unchanged(name, {"dout": given[path]}, {"dout": a})
        return gradients

    def _copies(self, point: Arrays) -> Arrays:
        point = point | {name: np.where(np.isinf(x), x, point[name]) for name, x in self.infinite.items()}
        return {name: self.backend.asarray(x.copy()) for name, x in (self.constants | point).items()}

    def _parts(self, out: Any) -> dict[Path, Array]:
        parts = {path: self._to_host(a) for path, a in leaves(out).items() if a is not None}
        if not parts or any(a.dtype.kind not in "fiub" for a in parts.values()):
            raise CheckFailure(f"the result of {self.names[0]} is not an array of real numbers")
        return parts

    def _joined(self, out: Any) -> Array:
        parts = list(self._parts(out).values())
        return parts[0] if len(parts) == 1 else np.concatenate([a.ravel() for a in parts])

    def _to_host(self, a: Array) -> Array:
        """A copy, since the code under test may reuse its buffer."""
        return np.array(to_host(self.backend, a), order="C")

    def _require_unchanged(self, function: str, arrays: Arrays, originals: Arrays) -> None:
        for name, original in originals.items():
            now, before = map(self.backend.to_host, (arrays[name], original))
            if not np.array_equal(now, before, equal_nan=True):
                raise CheckFailure(f"{function} mutated its input {name}: work on a copy, not in place")


def to_host(backend: Backend, a: Any) -> Array:
    """An array of the backend, a sparse matrix, a list or a number as a NumPy array."""
    if type(a).__module__.startswith("scipy.sparse"):
        a = a @ np.eye(a.shape[1]) if hasattr(a, "matvec") else a.toarray()
    return backend.to_host(a) if isinstance(a, backend.xp.ndarray) else np.asarray(a)


def epsilon(*arrays: Array) -> float:
    """The machine epsilon of float32 if any of these arrays is that coarse, and otherwise of float64."""
    coarse = any(a.dtype.kind == "f" and a.dtype.itemsize < 8 for a in arrays)
    return EPS32 if coarse else EPS


def require_shape(a: Array, shape: Shape, what: str, hint: str = "") -> None:
    if a.shape != shape:
        hint = ": is it transposed?" if a.shape == shape[::-1] else hint
        raise CheckFailure(f"{what} has shape {a.shape}, and should have shape {shape}{hint}")


def _shape_hint(name: str, point: Arrays, gradients: Arrays, dout: Array) -> str:
    """The likely cause, should the gradient in this array have the wrong shape."""
    found, wanted = gradients[name].shape, point[name].shape
    for other, x in point.items():
        if (x.shape, gradients[other].shape) == (found, wanted):
            return f": is it swapped with the gradient in {other}?"
    sums_of_dout = set(combinations(dout.shape, len(wanted))) | set(combinations(dout.shape, len(found)))
    if wanted in sums_of_dout and found in sums_of_dout and len(found) >= len(wanted):
        return ": does a sum run over the wrong axis?" if len(found) == len(wanted) else ": is a sum missing?"
    return ""


def _require_finite(a: Array, what: str) -> None:
    if a.dtype.kind not in "fiub":
        raise CheckFailure(f"{what} is not an array of real numbers")
    if not np.isfinite(a).all():
        raise CheckFailure(f"{what} is not finite: it holds {a[~np.isfinite(a)][0]}")


def _require_same(function: str, first: Array, second: Array) -> None:
    """Not bit for bit: threads may add partial sums in any order."""
    slack = 1000 * epsilon(first) * np.abs(first).max(initial=0, where=np.isfinite(first))
    if first.shape != second.shape or not np.allclose(first, second, rtol=0, atol=slack):
        raise CheckFailure(
            f"{function} is not deterministic: the same inputs gave different results. "
            "If it draws random numbers, seed them inside it"
        )
