"""The codes that most move each risk and subtype. A history is encoded without each code once, for all of them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa

from phevec.analytics.evaluation.kept_probes import probes_behind
from phevec.analytics.explanation import risk_score, sampled_directions, to_landmarks
from phevec.analytics.review.chart import Driver, Finding, Place, Risk
from phevec.histories import Histories
from phevec.modeling.model import Model
from phevec.modeling.serving.occlusion import MAX_CODES, Score, along, occlude
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.database import Relation
from phevec.warehouse.known import histories_at
from phevec.warehouse.publish import Publication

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

    def explain_places(self, places: Sequence[Place], cases: Relation) -> None:
        """A subtype is set against the disease's other cases, and an axis's last stratum against its first."""
        places = [place for place in places if place.n_groups > 1]
        for model_id in dict.fromkeys(place.model_id for place in places):
            own, model = [place for place in places if place.model_id == model_id], self._loaded(model_id).model
            keys = [(place.analysis_id, place.axis, place.n_groups if place.axis else place.group) for place in own]
            numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
            names = ("analysis_id", "axis", "wanted", "contrast")
            wanted = [dict(zip(names, (*key, number), strict=True)) for key, number in numbers.items()]
            sides = self._job.db.sql(
                """SELECT contrast, "group" = wanted AS is_member, person_id, known_by AS index_date
                FROM {cases} JOIN {wanted} USING (analysis_id, axis) WHERE axis = 0 OR "group" IN (1, wanted)""",
                cases=cases,
                wanted=pa.Table.from_pylist(wanted),
            )
            directions = sampled_directions(self._job.db, model, sides, len(numbers))
            columns: list[tuple[Finding, int]] = [(place, numbers[key]) for place, key in zip(own, keys, strict=True)]
            self._explain(model, columns, to_landmarks, partial(_along, directions))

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


def _along(directions: np.ndarray, _: Histories) -> Score:
    return along(directions)


def _keep_strongest(finding: Finding, codes: np.ndarray, effects: np.ndarray) -> None:
    effects = np.nan_to_num(effects)
    strength = np.abs(effects)
    order = np.argsort(-strength, kind="stable")
    strong = [Driver(codes[at], float(effects[at])) for at in order[strength[order] > _LEAST_SHARE * strength.max()]]
    finding.towards = [driver for driver in strong if driver.effect > 0][:_TOWARDS]
    finding.away = [driver for driver in strong if driver.effect < 0][:_AWAY]
    finding.is_explained = True
