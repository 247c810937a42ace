"""A report: one HTML file that needs no network, with its figures beside it as PNG and PDF."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from minidl.tasks.reports import style
from minidl.tasks.reports.table import Table
from minidl.tasks.runs.results import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CSS = """
.minidl { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
          max-width: 62rem; margin: auto; padding: 1rem 1.5rem 3rem; overflow-wrap: break-word }
.minidl h1 { font-size: 1.7rem; margin: 1rem 0 }
.minidl h2 { font-size: 1.25rem; margin-top: 2.5rem; padding-bottom: .2rem; border-bottom: 1px solid #d8dde3 }
.minidl .table { overflow-x: auto; margin: 1.2rem 0 }
.minidl table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.minidl caption { text-align: left; font-weight: 600; font-size: 1.05rem; padding-bottom: .3rem }
.minidl th, .minidl td { padding: .25rem 1.6rem .25rem 0; text-align: left; vertical-align: top }
.minidl th { color: #57606a; font-weight: 500; border-bottom: 1px solid #8c959f; white-space: nowrap }
.minidl td { border-bottom: 1px solid #eaeef2 }
.minidl td:first-child { font-weight: 600 }
.minidl .short { white-space: nowrap }
.minidl .swatch { display: inline-block; width: .7em; height: .7em; border-radius: 50%; margin-right: .5em }
.minidl figure { margin: 1.5rem 0 }
.minidl img { width: 100% }
.minidl figcaption, .minidl .note { color: #57606a; font-size: .87rem; margin: .4rem 0 }
"""


class Report:
    """A page that is built from top to bottom. All text that is added is escaped."""

    def __init__(self, title: str, optimizers: list[str]) -> None:
        self.title = title
        self.styles = style.lines(optimizers)
        self.figures: dict[str, Figure] = {}
        self._pictures: dict[str, bytes] = {}
        self._parts = [f"<h1>{escape(title)}</h1>"]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, table: Table) -> None:
        self._parts.append(table.html({name: line["color"] for name, line in self.styles.items()}))

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        """Add a figure, whose files will be called `name`."""
        self.figures[name] = figure
        self._pictures[name] = _render(figure, "png")
        source = "data:image/png;base64," + base64.b64encode(self._pictures[name]).decode()
        self._parts.append(
            f'<figure><img alt="{escape(name)}" src="{source}">'
            f"<figcaption>{escape(caption)}</figcaption></figure>"
        )

    def machine(self, settings: Settings, environment: Mapping[str, str]) -> None:
        facts = {"backend": f"{settings.backend}, {settings.dtype}", **environment}
        self.heading("Hardware and versions")
        self.paragraph(" · ".join(f"{name}: {value}" for name, value in facts.items()))

    def fragment(self) -> str:
        """The report as HTML to put inside another page, such as a notebook."""
        return f'<style>{_CSS}</style>\n<div class="minidl">\n' + "\n".join(self._parts) + "\n</div>"

    def save(self, folder: Path) -> Path:
        (folder / "figures").mkdir(parents=True, exist_ok=True)
        for name, figure in self.figures.items():
            (folder / "figures" / f"{name}.png").write_bytes(self._pictures[name])
            (folder / "figures" / f"{name}.pdf").write_bytes(_render(figure, "pdf"))
        page = (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>{escape(self.title)}</title>\n{self.fragment()}\n</html>\n"
        )
        (folder / "report.html").write_text(page, encoding="utf-8")
        return folder / "report.html"


def _render(figure: Figure, file_format: str) -> bytes:
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context(style.RC):
        figure.savefig(buffer, format=file_format)
    figure.set_layout_engine("none")  # The layout is settled; the next format need not work it out again.
    return buffer.getvalue()
