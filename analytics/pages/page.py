"""Render a page from a template that extends `pages/base.html`."""

import base64
import gzip
import hashlib
import math
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from phevec.analytics.disclosure import Disclosure
from phevec.warehouse.external import caveat

MISSING = "\N{EN DASH}"
_MINUS = "\N{MINUS SIGN}"


def number(value: float | None, digits: int = 3, *, signed: bool = False) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    # A difference keeps its sign even where it rounds to zero, since a verdict beside it may rest on that sign.
    return f"{value + 0.0:{'+' if signed else 'z'},.{digits}f}".replace("-", _MINUS)


def interval(lower: float | None, upper: float | None, digits: int = 3, *, signed: bool = False) -> str:
    bounds = [number(bound, digits, signed=signed) for bound in (lower, upper)]
    return "" if MISSING in bounds else " to ".join(bounds)


def percent(share: float | None, digits: int = 1) -> str:
    return MISSING if share is None or not math.isfinite(share) else f"{number(100 * share, digits)}%"


def ratio(value: float) -> str:
    """Two significant figures, without an exponent."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else "<0.001" if rounded < 0.001 else f"{rounded:#.2g}"


def p_value(value: float) -> str:
    return MISSING if math.isnan(value) else "<0.0001" if value < 0.0001 else f"{value:.2g}"


def render(
    template: str,
    *,
    title: str,
    synthetic: bool,
    min_cell_size: int,
    scripts: Sequence[str] = (),
    interactive: bool = False,
    external: Iterable[str] = (),
    **content: Any,
) -> str:
    """A whole page. `template` and any further `scripts` are paths under `analytics`.

    An `interactive` page carries Plotly, which adds 2 MB, and one of its `scripts` calls `drawPlots`.
    `external` are the model_ids of the imported vectors that it shows.
    """
    shared = ["pages/tables.js", *(("pages/saving.js", "pages/plots.js") if interactive else ())]
    sources = [_asset(path) for path in (*shared, *scripts)]
    plotly, packed_plotly = _plotly() if interactive else ("", "")
    page = fragment(
        template,
        min_cell_size=min_cell_size,
        title=title,
        synthetic=synthetic,
        caveat=caveat(external),
        style=_asset("pages/style.css"),
        scripts=sources,
        packed_plotly=packed_plotly,
        policy=_policy(filter(None, [*sources, plotly])),
        **content,
    )
    return str(page)


def fragment(template: str, *, min_cell_size: int, **content: Any) -> Markup:
    """Part of a page. Besides `content`, a template sees `cells`, a `Disclosure`."""
    return Markup(_environment().get_template(template).render(cells=Disclosure(min_cell_size), **content))


def packed(text: str) -> Markup:
    """For `unpack` in plots.js."""
    return Markup(base64.b64encode(gzip.compress(text.encode(), compresslevel=3, mtime=0)).decode())


@cache
def _plotly() -> tuple[str, Markup]:
    from plotly.offline import get_plotlyjs

    source = get_plotlyjs()
    return source, packed(source)


def _policy(scripts: Iterable[str]) -> str:
    """The browser then fetches nothing, and runs no script but ours."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    return (
        f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src {allowed}; "
        "base-uri 'none'; form-action 'none'"
    )


def _asset(path: str) -> Markup:
    return Markup((files("phevec.analytics") / path).read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("phevec.analytics", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, ratio=ratio, p_value=p_value)
    environment.globals.update(interval=interval)
    return environment
