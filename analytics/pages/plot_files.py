"""A `Plot` as SVG and PNG files, with no browser."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator, PercentFormatter

from phevec.analytics.pages.charts import chart
from phevec.analytics.pages.palette import MUTED
from phevec.analytics.pages.plots import Axis, Marks, Plot

_POINTS_PER_PIXEL = 0.75
_MARKERS = {"triangle": "^", "cross": "x"}


def save(plot: Plot, stem: Path, colouring: str | None = None) -> None:
    key = [
        Patch(color=one.colour, label=_clipped(one.label, 110)) for one in plot.key if one.only_in in (None, colouring)
    ]
    with chart(plot.title, 7.2, plot.height / 96 + 0.6 + 0.17 * len(key)) as drawn:
        axes = drawn.figure.subplots()
        shown = [marks for marks in plot.marks if marks.only_in in (None, colouring)]
        for layer, marks in enumerate(shown):
            shade = marks.colour if isinstance(marks.colour, str) else marks.colour[colouring or ""]
            _draw(axes, marks, {"color": shade, "alpha": marks.opacity, "zorder": 2 + layer})
        axes.set(title=plot.title, aspect="equal" if plot.is_map else "auto")
        _set_axis(axes, "x", plot.x)
        _set_axis(axes, "y", plot.y)
        legend = drawn.figure.legend(
            handles=key, loc="outside lower left", fontsize=8, title=plot.subject, alignment="left"
        )
        legend.get_title().set(color=MUTED, size=8)
        _keep_names_that_fit(axes)
        drawn.figure.savefig(f"{stem}.svg", bbox_inches="tight", metadata={"Date": None})
        drawn.figure.savefig(f"{stem}.png", bbox_inches="tight", dpi=300)


def _draw(axes: Axes, marks: Marks, style: dict[str, Any]) -> None:
    x, y = np.asarray(marks.x, float), np.asarray(marks.y, float)
    usual = {"line": 2, "dots": 7}.get(marks.kind, 11)
    size: Any = _POINTS_PER_PIXEL * np.asarray(usual if marks.size is None else marks.size, float)
    if marks.kind == "line":
        dashes = "--" if marks.style == "dashed" else "-"
        axes.plot(x, y, linestyle=dashes, linewidth=size, solid_capstyle="butt", **style)
    elif marks.kind == "area":
        edge: dict[str, Any] = {"edgecolor": "white", "linewidth": 0.9 * (marks.style == "outlined")}
        axes.fill(x, y, facecolor=style.pop("color"), **edge, **style)
    elif marks.kind == "dots":
        face: dict[str, Any] = {"facecolors": "none"} if marks.style == "open" else {}
        axes.scatter(x, y, size**2, marker=_MARKERS.get(marks.style, "o"), linewidths=0.9, **face, **style)
    elif marks.kind == "text":
        badge = {"boxstyle": "circle,pad=0.25", "facecolor": "white", "edgecolor": style["color"]}
        beside = {"xytext": (8, 0), "textcoords": "offset points"}
        style |= {"bbox": badge, "weight": "bold", "ha": "center"} if marks.style == "badge" else beside
        for place, text in zip(zip(x, y, strict=True), marks.text, strict=True):
            axes.annotate(text, place, va="center", size=float(size), **style)
    else:
        style |= {"textcoords": "offset points", "va": "center", "size": 7.5, "in_layout": False, "gid": "name"}
        for place, text in zip(zip(x, y, strict=True), marks.text, strict=True):
            axes.annotate(_clipped(text, 36), place, (5, 0), **style)


def _set_axis(axes: Axes, side: str, axis: Axis) -> None:
    own = getattr(axes, f"{side}axis")
    axes.set(**{f"{side}label": axis.title, f"{side}scale": "log" if axis.log else "linear"})
    own.set_minor_locator(NullLocator())
    own.grid(axis.grid)
    if axis.percent:
        own.set_major_formatter(PercentFormatter(1))
    if axis.ticks is not None:
        own.set_ticks(list(axis.ticks), axis.labels and [_clipped(label, 52) for label in axis.labels])
    if axis.range:
        axes.set(**{f"{side}lim": axis.range})


def _clipped(text: str, letters: int) -> str:
    return text if len(text) <= letters else f"{text[: letters - 1].rstrip()}\N{HORIZONTAL ELLIPSIS}"


def _keep_names_that_fit(axes: Axes) -> None:
    if names := [text for text in axes.texts if text.get_gid() == "name"]:
        axes.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    dots = [axes.transData.transform(layer.get_offsets()) for layer in axes.collections]
    taken: list[Any] = []
    for name in names:
        box = name.get_window_extent()
        covers = box.count_overlaps(taken) or any(map(box.count_contains, dots))
        name.set(gid=None, visible=box.x1 <= axes.bbox.x1 and not covers)
        if name.get_visible():
            taken.append(box)
