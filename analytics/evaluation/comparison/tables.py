"""Comparisons as rows of the warehouse's tables, less the columns that are the same throughout an analysis."""

from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.comparison.compare import Comparison
from phevec.analytics.evaluation.comparison.protocols import HeldOut
from phevec.analytics.evaluation.tasks.study import Study

_TEXT = ("target", "factor", "level", "against", "verdict")
_COUNTS = ("n_cases", "n_controls", "n_targets")


def result_rows(comparisons: Sequence[Comparison]) -> pa.Table:
    frames = [one.figures.assign(task=one.study.task, protocol=one.protocol) for one in comparisons]
    return typed_results(pd.concat(frames))


def typed_results(figures: pd.DataFrame) -> pa.Table:
    typed = figures.drop(columns="label").astype(dict.fromkeys(_TEXT, "string") | dict.fromkeys(_COUNTS, "Int64"))
    return pa.Table.from_pandas(typed, preserve_index=False)


def attrition_rows(studies: Sequence[Study]) -> pa.Table:
    columns = ["task", "target", "step", "reason", "n_removed", "n_remaining", "n_entries", "skipped"]
    rows = [(study.task, *row) for study in studies for row in _attrition(study)]
    return pa.Table.from_pandas(pd.DataFrame(rows, columns=columns))


def prediction_rows(comparisons: Sequence[Comparison]) -> pa.Table | None:
    """Test people's risks of the headline targets, or of all of a study's. Person-years have none."""
    tables = []
    for comparison in comparisons:
        study = comparison.study
        test = study.split("test")
        for contender, trial in comparison.trials.items():
            for number, risk in trial.risks.items() if isinstance(trial, HeldOut) and not study.is_by_year else ():
                at_risk = study.scored(number)[test]
                people = study.rows.iloc[test[at_risk]]
                own = {name: people[name].to_numpy() for name in ("person_id", "index_date")} | {"risk": risk[at_risk]}
                same = {"model_id": contender.model_id, "task": study.task, "target": study.labels.targets[number].id}
                tables.append(pa.table(own | {name: pa.repeat(value, at_risk.sum()) for name, value in same.items()}))
    return pa.concat_tables(tables).combine_chunks() if tables else None


def _attrition(study: Study) -> Iterator[tuple[str | None, int, str, int, int, int, bool]]:
    for number, step in enumerate(study.attrition):
        yield None, number, *step, False
    for target, steps in study.labels.attrition.items():
        # A target's first step repeats the population's last, and its own steps are numbered on from there.
        for number, step in enumerate(steps[1:], start=len(study.attrition)):
            yield target.id, number, *step, False
        if reason := study.labels.skipped.get(target):
            yield target.id, len(study.attrition) + len(steps) - 1, reason, steps[-1].remaining, 0, 0, True
