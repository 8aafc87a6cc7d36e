"""The codes that most move each risk and subtype. A history is encoded without each code once, for all of them."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy.special import logsumexp

from phevec.analytics.evaluation.kept_probes import probes_behind
from phevec.analytics.explanation import risk_score
from phevec.analytics.review.chart import Driver, Finding, Place, Risk
from phevec.analytics.review.rows_by_person import RowsByPerson
from phevec.histories import Histories
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model
from phevec.modeling.serving.occlusion import MAX_CODES, Score, occlude
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.known import histories_at
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import VISIT

if TYPE_CHECKING:
    from phevec.analytics.subtypes.frozen import FrozenSubtypes

log = logging.getLogger(__name__)

_TOWARDS, _AWAY = 4, 2
_LEAST_SHARE = 0.05
"""Of the strongest code's effect. A weaker code is not listed."""
_PEOPLE_AT_ONCE = 64


class Drivers:
    def __init__(self, job: Publication, registry: Registry, events: Relation) -> None:
        """`events` are those of the reviewed people."""
        self._job, self._registry, self._events = job, registry, events
        self._loaded = cache(registry.loaded)

    def explain_risks(self, risks: Sequence[Risk]) -> None:
        for result in dict.fromkeys(risk.result for risk in risks):
            own, (version, model) = [risk for risk in risks if risk.result is result], self._loaded(result.model_id)
            probes = probes_behind(self._registry, version, result)
            own = [risk for risk in own if probes and risk.target in probes.targets]
            if probes and own:
                targets = tuple(dict.fromkeys(risk.target for risk in own))
                score = partial(risk_score, model, probes.only(targets))
                columns: list[tuple[Finding, int]] = [(risk, targets.index(risk.target)) for risk in own]
                self._explain(model, columns, partial(histories_at, as_of=self._job.build.as_of), score)

    def explain_places(self, places: Sequence[Place]) -> None:
        """By the stored rule that placed each: a subtype's markers or log odds, or the score on a stratum's axis."""
        manifest = self._job.manifest
        for result in filter(manifest.is_current, manifest.of_kind("subtypes")):
            own = [one for one in places if one.model_id == result.model_id and one.phecode in result.subjects]
            if manifest.is_external(result.model_id) or not (own := [place for place in own if place.n_groups > 1]):
                continue
            from phevec.analytics.subtypes.stored import StoredSubtypes

            loaded, diseases = self._loaded(result.model_id), {place.phecode for place in own}
            rules = StoredSubtypes(self._registry, loaded).to_assign(diseases, self._job.build, result.fitted_by)
            for phecode, rule in rules.items():
                if rule.markers:
                    self._mark([place for place in own if place.phecode == phecode and not place.axis], rule)
            numbers: dict[tuple[str, int, int], int] = {}
            columns: list[tuple[Finding, int]] = [
                (place, numbers.setdefault((place.phecode, place.axis, 0 if place.axis else place.group), len(numbers)))
                for place in own
                if not place.is_explained
            ]
            if columns:
                scores = [_score_of(rules[phecode], axis, subtype) for phecode, axis, subtype in numbers]
                self._explain(loaded.model, columns, _to_landmarks, partial(_side_by_side, scores))

    def _mark(self, places: Sequence[Place], rule: "FrozenSubtypes") -> None:
        """Somebody who has a marker is in one of the subtypes whose markers they have, whatever their vector."""
        markers = [
            {"phecode": phecode, "subtype": subtype}
            for marker, subtype in zip(rule.markers, rule.subtype_of, strict=True)
            for phecode in marker
        ]
        codes = self._job.db.sql(
            """SELECT person_id, concat_ws(':', vocabulary_id, code) AS token, subtype, min(event_date) AS since
            FROM {events} JOIN {phecode_map} USING (vocabulary_id, code) JOIN {markers} USING (phecode) GROUP BY ALL""",
            events=self._events,
            markers=pa.Table.from_pylist(markers),
        )
        held = RowsByPerson(codes, "since, token", "markers")
        for place in places:
            for row in (row for row in held[place.person_id] if row["since"] <= place.known_by):
                (place.towards if row["subtype"] == place.group else place.away).append(Driver(row["token"], math.nan))
            place.is_explained = place.is_marked = bool(place.towards or place.away)

    def _explain(
        self,
        model: Model,
        columns: list[tuple[Finding, int]],
        histories: Callable[..., Iterator[pa.RecordBatch]],
        score_of: Callable[[Histories], Score],
    ) -> None:
        """`columns` has each finding with its column of the score. `histories` cuts records as the model did."""
        log.info("Finding the codes that drive %s results", f"{len(columns):,}")
        wanted = defaultdict(list)
        for finding, column in columns:
            wanted[finding.person_id, finding.known_by].append((finding, column))
        db, keys = self._job.db, sorted(wanted)
        person_ids, days = zip(*keys, strict=True)
        rows = db.keep(pa.table({"person_id": pa.array(person_ids, pa.int64()), "index_date": days}))
        for whole in histories(db, rows, code_event=self._events):
            batch = whole.filter([len(set(codes)) <= MAX_CODES for codes in whole["codes"].to_pylist()])
            for start in range(0, len(batch), _PEOPLE_AT_ONCE):
                part = batch.slice(start, _PEOPLE_AT_ONCE)
                people = Histories.from_arrow(part)
                found = occlude(model, people, score_of(people))
                for position, row in enumerate(part["row"].to_pylist()):
                    own = found.person == position
                    for finding, column in wanted[keys[row]]:
                        _keep_strongest(finding, found.code[own], found.effect[own, column])


def _to_landmarks(db: Database, rows: Relation, **tables: Relation) -> Iterator[pa.RecordBatch]:
    """As `histories_at`, but as a subtype sees them: in whole years, whether or not a stay is going on."""
    for batch in histories_at(db, rows, None, visit=db.read(VISIT).limit(0), **tables):
        yield batch.drop_columns("index_date")


def _score_of(rule: "FrozenSubtypes", axis: int, subtype: int) -> Callable[[Vectors], np.ndarray]:
    if axis and rule.strata:
        projection = rule.strata.projection
        return lambda vectors: projection.scores(vectors)[:, axis - 1]
    mixture = rule.mixture

    def log_odds(vectors: Vectors) -> np.ndarray:
        terms, is_own = mixture.gaussians.log_terms(mixture.projection.scores(vectors)), mixture.subtype_of == subtype
        return logsumexp(terms[:, is_own], axis=1) - logsumexp(terms[:, ~is_own], axis=1)

    return log_odds


def _side_by_side(scores: Sequence[Callable[[Vectors], np.ndarray]], _: Histories) -> Score:
    return lambda vectors, _: np.column_stack([score(vectors) for score in scores])


def _keep_strongest(finding: Finding, codes: np.ndarray, effects: np.ndarray) -> None:
    effects = np.nan_to_num(effects)
    strength = np.abs(effects)
    order = np.argsort(-strength, kind="stable")
    strong = [Driver(codes[at], float(effects[at])) for at in order[strength[order] > _LEAST_SHARE * strength.max()]]
    finding.towards = [driver for driver in strong if driver.effect > 0][:_TOWARDS]
    finding.away = [driver for driver in strong if driver.effect < 0][:_AWAY]
    finding.is_explained = True
