"""A table of results, shown as text in a terminal, as Markdown, as LaTeX or as HTML."""

import io
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TypeAlias

import rich.box
import rich.table
from rich.console import Console

from minidl.tasks.runs.display import console

Cell: TypeAlias = float | str | None
Row: TypeAlias = dict[str, Cell]
"""The cells of one row, by the headings of their columns."""

FAILURES = ("diverged", "stalled", "failed")
"""A terminal shows a row in red if its "status" starts with one of these."""

_LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "²": "$^2$",
    "\n": " ",
}
# pdfLaTeX stops at subscripts and Greek letters in text, as in the name "Adam β₂ 0.95".
_LATEX |= {subscript: f"$_{digit}$" for digit, subscript in enumerate("₀₁₂₃₄₅₆₇₈₉")}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = rf"$\{_name.lower() if _letter.islower() else _name.title()}$"


def cell_text(cell: Cell) -> str:
    """Text as it is, and a number to three significant digits, or with all its digits if it is large."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    if 0 < abs(cell) < 1e-3:
        return f"{cell:.1e}"
    return f"{cell:,.0f}" if abs(cell) >= 999.5 else f"{cell:.3g}"


@dataclass(frozen=True)
class Table:
    """Named rows of cells. A column whose cells are all None or missing is not shown."""

    title: str
    rows: Mapping[str, Row]
    note: str = ""
    names: str = ""
    """The heading of the first column, which holds the names of the rows."""
    plot: str = "speedup"
    """The column that `minidl-bench --out` draws."""

    def grid(self) -> list[list[str]]:
        """The headings and then each row, as text."""
        rows = self.rows.values()
        every = dict.fromkeys(heading for row in rows for heading in row)
        headings = [heading for heading in every if any(row.get(heading) is not None for row in rows)]
        body = [[name, *(cell_text(row.get(h)) for h in headings)] for name, row in self.rows.items()]
        return [[self.names, *headings], *body]

    def show(self, on: Console | None = None) -> None:
        """Print the table. Outside a terminal, its lines may be long."""
        on = on or console()
        if not on.is_terminal:
            on.width = 200
        headings, *body = self.grid()
        drawn = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for i, heading in enumerate(headings):
            holds_numbers = i > 0 and any(cells[i].lstrip("-")[:1].isdigit() for cells in body)
            drawn.add_column(heading, justify="right" if holds_numbers else "left", overflow="fold")
        for cells, row in zip(body, self.rows.values()):
            drawn.add_row(*cells, style="red" if str(row.get("status")).startswith(FAILURES) else None)
        on.print(f"\n{self.title}", style="bold")
        on.print(drawn)
        if self.note:
            on.print(self.note, style="dim")

    def __str__(self) -> str:
        self.show(console(file=(text := io.StringIO())))
        return text.getvalue()

    def markdown(self) -> str:
        headings, *body = self.grid()
        rule = ["---", *["---:"] * (len(headings) - 1)]
        lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (headings, rule, *body)]
        return "".join(f"| {line} |\n" for line in lines) + (f"\n{self.note}\n" if self.note else "")

    def latex(self) -> str:
        """A table for the package booktabs. All text is escaped."""
        escapes = str.maketrans(_LATEX)
        grid = [[cell.translate(escapes) for cell in row] for row in self.grid()]
        # Without the braces, a name that starts with [ or * would be read as a part of the line before it.
        headings, *body = (" & ".join([f"{{{name}}}", *cells]) + r" \\" for name, *cells in grid)
        caption = f"{self.title}. {self.note}".translate(escapes)
        lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}", r"\toprule", headings]
        return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])

    def html(self, colours: Mapping[str, str] | None = None) -> str:
        """All text is escaped. A row whose name is in `colours` starts with a dot of that colour."""

        def cell(text: str, colour: str | None = None) -> str:
            dot = f'<span class="swatch" style="background:{colour}"></span>' if colour else ""
            return ('<td class="short">' if len(text) < 25 else "<td>") + f"{dot}{escape(text)}</td>"

        headings, *body = self.grid()
        rows = ["".join(f"<th>{escape(heading)}</th>" for heading in headings)]
        rows += [cell(name, (colours or {}).get(name)) + "".join(map(cell, cells)) for name, *cells in body]
        content = f"<caption>{escape(self.title)}</caption>" + "".join(f"<tr>{row}</tr>" for row in rows)
        return f'<div class="table"><table>{content}</table><p class="note">{escape(self.note)}</p></div>'
