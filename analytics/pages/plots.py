"""Interactive figures, as data. `plots.js` draws one with Plotly, and `plot_files.py` saves one for print.

A reader has all of that data, drawn or not, so it must have passed `Disclosure`. All text is plain text.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from markupsafe import Markup

from phevec.analytics.pages.palette import INK, MUTED

Style = Literal["plain", "dashed", "open", "triangle", "cross", "badge", "outlined"]


@dataclass(frozen=True)
class Marks:
    kind: Literal["line", "dots", "area", "text", "names"]
    """An area is a polygon. Text is right of its point, unless it is a badge. Of names, as many are drawn as fit."""
    x: Any
    y: Any
    """Numbers. NaN breaks a line."""
    colour: str | Mapping[str, str] = INK
    """One colour, or one for each of the plot's colourings."""
    group: int | Mapping[str, int] | None = None
    """It fades while the reader has picked another group. It may have one in each of several divisions."""
    text: Sequence[str] = ()
    hover: Sequence[str] = ()
    """For each point, or one for an area. The first line is a heading."""
    size: Any = None
    """In pixels: of a line's width, of text, or of the dots or each dot."""
    style: Style = "plain"
    opacity: float = 1.0
    only_in: str | None = None
    """A colouring. A mark of a group is also drawn while that group is picked."""


@dataclass(frozen=True)
class Axis:
    title: str = ""
    range: tuple[float, float] | None = None
    ticks: Any = None
    labels: Sequence[str] | None = None
    log: bool = False
    percent: bool = False
    grid: bool = True

    @classmethod
    def of_rows(cls, names: Sequence[str]) -> "Axis":
        """Row 0 is at the top."""
        return cls(range=(len(names) - 0.4, -0.6), ticks=range(len(names)), labels=names, grid=False)


class Key(NamedTuple):
    label: str
    colour: str
    only_in: str | None = None


@dataclass(frozen=True)
class Plot:
    name: str
    """In the names of saved files."""
    title: str
    marks: Sequence[Marks]
    x: Axis = Axis()
    y: Axis = Axis()
    key: Sequence[Key] = ()
    height: int = 320
    zooms: bool = False
    """It needs the range of both axes."""
    is_map: bool = False
    """Both axes then have one scale."""
    subject: str = ""
    """What a saved file says of its origin, since it has no page around it."""

    def html(self, caption: str = "") -> Markup:
        return Markup(
            '<figure class="plot" data-figure="{}"><script type="application/json">{}</script>'
            '<div class="bar"><h4>{}</h4></div><div class="canvas" role="img" aria-label="{}" style="height: {}px">'
            "<noscript>This figure needs JavaScript.</noscript></div><figcaption>{}</figcaption></figure>"
        ).format(self.name, Markup(as_json(self)), self.title, self.title, self.height, caption)


def segments(starts: Any, ends: Any) -> np.ndarray:
    """One coordinate of a line that is broken after each pair."""
    return np.column_stack([starts, ends, np.full(len(starts), np.nan)]).ravel()


def box(left: float, right: float, line: float, height: float) -> tuple[list[float], list[float]]:
    """The x and y of a horizontal bar."""
    return [left, right, right, left, left], [line + side * height / 2 for side in (-1, -1, 1, 1, -1)]


def guide(x: Any, y: Any) -> Marks:
    return Marks("line", x, y, MUTED, size=1, style="dashed")


def as_json(value: Any) -> str:
    """Safe inside a script element. Fields at their defaults are left out."""
    return json.dumps(_plain(value), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int | float | np.number):
        rounded = float(f"{value:.4g}")
        return None if not math.isfinite(rounded) else int(rounded) if rounded.is_integer() else rounded
    if is_dataclass(value):
        given = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: _plain(own) for field, own in given if own is not field.default}
    if isinstance(value, Mapping | Key):
        return {name: _plain(own) for name, own in (value._asdict() if isinstance(value, Key) else value).items()}
    return [_plain(own) for own in value]
