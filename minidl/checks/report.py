"""The outcome of a check."""

from dataclasses import dataclass, field


@dataclass
class CheckReport:
    """What a check found. It is true if all is well, so `assert check_gradient(...)` is a whole test."""

    title: str
    errors: dict[str, float] = field(default_factory=dict)
    """The largest relative error in each array or identity that was checked."""
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What is worth knowing but is not a fault, such as a kink."""
    skipped: dict[str, str] = field(default_factory=dict)
    """What was not checked, and why."""

    @property
    def checked(self) -> list[str]:
        """The names of the arrays and identities that were checked."""
        return list(self.errors)

    @property
    def ok(self) -> bool:
        return not self.faults

    @property
    def max_error(self) -> float:
        """The largest relative error. It is infinite if a fault left nothing to compare."""
        return max(self.errors.values(), default=0.0 if self.ok else float("inf"))

    def assert_ok(self) -> None:
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self.ok:
            raise AssertionError(str(self))

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        headline = f"{self.title}: {'ok' if self.ok else 'FAILED'}"
        if self.errors:
            headline += f", largest relative error {self.max_error:.1e}"
        skipped = "; ".join(f"{name} ({reason})" for name, reason in self.skipped.items())
        lines = [headline, *self.faults, f"checked: {', '.join(self.checked) or 'nothing'}"]
        lines += [f"skipped: {skipped or 'nothing'}", *(f"note: {note}" for note in self.notes)]
        return "\n  ".join(lines)

    __repr__ = __str__
