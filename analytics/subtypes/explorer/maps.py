"""Maps of the cases: their density, in cells that can be coloured by group, age, sex or site."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsRegressor

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.pages.palette import PALE, blend, colour, ramp
from phevec.analytics.pages.plots import Axis, Key, Marks, Plot
from phevec.analytics.subtypes.explorer.division import Division
from phevec.analytics.subtypes.explorer.map_cells import MapCells
from phevec.analytics.subtypes.projection import Projection
from phevec.analytics.subtypes.shown import OLDEST, ShownAnalysis

TSNE_CASES = 1000
TRAITS = {"age": "Age at onset", "sex": "Sex", "site": "Site"}

_TSNE_DIMENSIONS = 30
_DENSITY = "#17456e"
_AGES = ("#e8b000", "#d4486a", "#3b2a82")
_AGE_SPAN_STEP = 20
_SEXES = {"female": Key("Women", "#c2378a"), "male": Key("Men", "#00797d")}
_FAINTEST = 0.22
_CIRCLE = np.array([np.cos(angles := np.linspace(0, 2 * np.pi, 33)), np.sin(angles)])
_ELLIPSE_RADIUS = 1.8
"""In standard deviations. It holds four fifths of a Gaussian."""


class _Colouring(NamedTuple):
    colours: list[str]
    lines: list[str]
    """By cell, like the colours."""
    key: list[Key]


@dataclass(frozen=True)
class Maps:
    shown: ShownAnalysis
    divisions: Sequence[Division]
    """Those with two groups or more."""
    subject: str

    @cached_property
    def colourings(self) -> dict[str, str]:
        """The first is the default. A trait is offered if it has two values that are common enough."""
        people, cells = self.shown.analysis.cases.people, self.shown.cells
        varied = [name for name in ("sex", "site") if cells.describes(people[name].value_counts()).sum() > 1]
        named = {one.id: one.heading for one in self.divisions} | {"density": "Density alone"}
        return named | {name: TRAITS[name] for name in ("age", *varied)}

    def plots(self) -> list[Plot]:
        analysis = self.shown.analysis
        vectors, course, everyone = analysis.cases.vectors, analysis.trajectories, np.arange(len(analysis.cases))
        found = []
        if (scores := Projection.fit(vectors, 2, self.shown.cells.minimum).scores(vectors)).shape[1] == 2:
            # The long tails point up and right, as the strata's axes do.
            scores *= np.where((scores**3).sum(axis=0) < 0, -1, 1)
            found.append(self._plot("map", "First two principal components", scores, everyone))
        if found and found[0]:
            found.append(self._plot("tsne", "t-SNE", self._tsne(), everyone))
        if not course.note:
            found.append(self._plot("pca", "PCA of the later vectors", course.scores[:, :2], course.followed))
        return [plot for plot in found if plot]

    def _tsne(self) -> np.ndarray:
        """It is fitted on a sample. Every other case is placed among the sampled ones that are most like it."""
        vectors, seed = self.shown.analysis.cases.vectors, self.shown.analysis.settings.seed
        chosen = np.sort(np.random.default_rng(seed).permutation(vectors.shape[0])[:TSNE_CASES])
        scores = Projection.fit(vectors[chosen], _TSNE_DIMENSIONS).scores(vectors)
        if scores.shape[1] < 2:
            return np.zeros((len(scores), 2))
        # A wide angle is a coarser approximation, whose error is far smaller than a cell.
        layout = TSNE(perplexity=min(30, len(chosen) / 4), max_iter=500, angle=0.8, random_state=seed)
        placing = KNeighborsRegressor(3, weights="distance", algorithm="brute")
        return placing.fit(scores[chosen], layout.fit_transform(scores[chosen])).predict(scores)

    def _plot(self, name: str, title: str, points: np.ndarray, cases: np.ndarray) -> Plot | None:
        cells, people = self.shown.cells, self.shown.analysis.cases.people.iloc[cases]
        if not (cut := MapCells.cut(points, cells.per_map_cell, self.shown.analysis.settings.seed)):
            return None
        sizes = np.bincount(cut.cell)
        density = np.array(list(map(cells.middle, sizes))) / cut.areas
        density /= density.max()
        relative = [f"Density: {max(own, 0.01):.0%} of the densest cell" for own in density]
        colourings = {"density": _Colouring([_DENSITY] * len(sizes), relative, [])}
        leaders, overlays = {}, []
        for one in self.divisions:
            group = one.shown.analysis.subtype[cases]
            leaders[one.id], colourings[one.id] = _by_group(one, cut.cell, group)
            overlays += _overlays(one, cut.points, group)
        colourings["age"] = _by_age(cut.cell, people, self.shown.analysis.cases.people)
        colourings |= {trait: _by_trait(trait, cut.cell, people, cells) for trait in ("sex", "site")}
        colourings = {name: colourings[name] for name in self.colourings}
        marks = [
            Marks(
                "area",
                outline[:, 0],
                outline[:, 1],
                colour={name: one.colours[cell] for name, one in colourings.items()},
                group={name: own[cell] for name, own in leaders.items()},
                hover=[
                    "\n".join([f"{cells.span(sizes[cell])} cases", *(one.lines[cell] for one in colourings.values())])
                ],
                style="outlined",
                opacity=round(_FAINTEST + (1 - _FAINTEST) * np.sqrt(density[cell]), 2),
            )
            for cell, outline in enumerate(cut.outlines)
        ]
        corners = np.vstack(cut.outlines)
        x, y = (Axis(range=(side.min() - 20, side.max() + 20), ticks=[], grid=False) for side in corners.T)
        key = [entry._replace(only_in=name) for name, one in colourings.items() for entry in one.key]
        return Plot(name, title, marks + overlays, x, y, key, height=380, is_map=True, subject=self.subject)


def _by_group(division: Division, cell: np.ndarray, group: np.ndarray) -> tuple[list[int], _Colouring]:
    """Also each cell's leading group, or 0."""
    found = [division.shown.cells.majority(counts) for counts in _counts(cell, group)]
    place = f"Axis {division.axis.number}, " if division.axis else ""
    lines = [
        f"{place}{division.name(own.level)}: {own.share}" if own else f"{division.heading}: mixed" for own in found
    ]
    key = division.key() + [Key("Mixed: no majority", PALE)] * (not all(found))
    colours = [division.colour(own.level) if own else PALE for own in found]
    return [own.level if own else 0 for own in found], _Colouring(colours, lines, key)


def _by_trait(trait: str, cell: np.ndarray, people: pd.DataFrame, cells: Disclosure) -> _Colouring:
    level, values = pd.factorize(people[trait].astype(str), sort=True)
    found = [cells.majority(counts) for counts in _counts(cell, level)]
    leading = sorted({own.level for own in found if own})
    named = {level: Key(f"{TRAITS[trait]} {values[level]}", colour(rank)) for rank, level in enumerate(leading)}
    if trait == "sex":
        named = {level: _SEXES.get(values[level], key) for level, key in named.items()}
    # A bare majority is nearly grey, since chance alone gives one in a cell this small.
    strength = [min(1, 0.15 + (own.at_least - 0.5) / 0.35) if own else 0 for own in found]
    return _Colouring(
        [
            blend(PALE, named[own.level].colour, much) if own else PALE
            for own, much in zip(found, strength, strict=True)
        ],
        [f"{named[own.level].label}: {own.share}" if own else f"{TRAITS[trait]}: mixed" for own in found],
        [*named.values(), Key("Greyer: more mixed", PALE)],
    )


def _by_age(cell: np.ndarray, people: pd.DataFrame, everyone: pd.DataFrame) -> _Colouring:
    """The scale follows from `everyone`, so that the maps share it."""
    ages = people["onset_age"].groupby(cell).median().round().clip(upper=OLDEST)
    young, old = 5 * (everyone["onset_age"].quantile([0.1, 0.9]).clip(upper=OLDEST) / 5).round()
    span = _AGE_SPAN_STEP * max(1, round((old - young) / _AGE_SPAN_STEP))
    start = np.clip(5 * round((young + old - span) / 10), 0, OLDEST - span)
    return _Colouring(
        [ramp(_AGES, (age - start) / span) for age in ages],
        [f"Median age at onset: {age:.0f}{' or more' * (age == OLDEST)}" for age in ages],
        [
            Key(f"{'Median age ' * (not part)}{start + part * span:.0f}", ramp(_AGES, part))
            for part in (0, 0.25, 0.5, 0.75, 1)
        ],
    )


def _counts(cell: np.ndarray, level: np.ndarray) -> np.ndarray:
    """By cell and level."""
    counts = np.zeros((cell.max() + 1, level.max() + 1), int)
    np.add.at(counts, (cell, level), 1)
    return counts


def _overlays(division: Division, points: np.ndarray, group: np.ndarray) -> list[Marks]:
    """Each group's mean, and its spread while it is picked, since a small group may lead in no cell."""
    marks = []
    for number in np.flatnonzero(np.bincount(group) >= division.shown.cells.per_map_cell).tolist():
        own, shade, place = points[group == number], division.colour(number), {division.id: number}
        mean, (variances, axes) = own.mean(axis=0).round(-1), np.linalg.eigh(np.cov(own.T).round(-2))
        x, y = (mean[:, None] + _ELLIPSE_RADIUS * axes * np.sqrt(np.abs(variances)) @ _CIRCLE).round()
        marks += [
            Marks("line", x, y, shade, place, size=1.5, style="dashed", only_in="picked"),
            Marks("text", mean[:1], mean[1:], shade, place, [str(number)], style="badge", only_in=division.id),
        ]
    return marks
