"""Studies' cases and controls, for a tool that fits its own models."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from phevec.analytics.evaluation.probes.design import CASE, NEITHER
from phevec.analytics.evaluation.studies.question import recorded_study, study_settings
from phevec.analytics.evaluation.tasks.catalogue import form_named
from phevec.analytics.evaluation.tasks.outcome import numbered
from phevec.analytics.evaluation.tasks.study import Study
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.settings import AnalyticsSettings
from phevec.errors import InputError, NotReady
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.evaluation import EVALUATION_RESULT

_FEWEST_CASES = {"min_train_cases": 5, "min_test_cases": 5}


@dataclass(frozen=True)
class StudyLabels:
    rows: dict[tuple[str, str], pa.Table] = field(default_factory=dict)
    """By study and target: person_id, index_date and is_case. A censored entry has no row."""
    notes: list[str] = field(default_factory=list)

    def add(self, study: Study) -> None:
        entries, n_censored = numbered(study.rows).drop_columns("row"), 0
        for number, (target, values) in enumerate(zip(study.labels.targets, study.labels.values.T, strict=True)):
            self.rows[study.task, target.id] = entries.append_column("is_case", [values == CASE]).filter(
                values != NEITHER
            )
            n_censored += (study.scored(number) & (values == NEITHER)).sum()
        if n_censored:
            self.notes.append(
                f"Study {study.task}: entries that left observation before a horizon have no label for it, so the "
                "share of cases among the labels overstates the risk."
            )
        if study.attrition[-1].reason.startswith("outside the sample"):
            self.notes.append(f"Study {study.task}: the labels are of a sample, set by evaluate.max_people.")
        self.notes.extend(
            f"Study {study.task}: no labels for {one.name}: {why}." for one, why in study.labels.skipped.items()
        )


def study_labels(job: Publication, site: AnalyticsSettings, names: Sequence[str] | None) -> StudyLabels:
    """Each question as it was last asked, on the published build. Without `names`, all that it can still answer."""
    query = "SELECT DISTINCT task FROM {evaluation_result} ORDER BY task"
    run = (
        [task for (task,) in job.db.sql(query).fetchall() if recorded_study(job, task)]
        if job.warehouse.has(EVALUATION_RESULT)
        else []
    )
    found = StudyLabels()
    for name in dict.fromkeys(run if names is None else names):
        if (recorded := recorded_study(job, name)) is None:
            raise NotReady(f"There is no study called {name} (found: {', '.join(run) or 'none'}). Run `phevec study`.")
        # The study may have been run with lower limits than the site's.
        settings = study_settings(site, recorded.question).model_copy(update=_FEWEST_CASES)
        try:
            [prepared] = form_named(name).prepare(StudyData.of(job), None, settings)
        except (InputError, NotReady) as error:
            if names is not None:
                raise
            found.notes.append(f"Study {name} has no labels. {error}")
        else:
            found.add(prepared.study)
    return found
