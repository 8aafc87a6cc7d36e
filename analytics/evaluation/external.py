"""What changes when vectors made elsewhere are among the contenders, and what the report then says."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import combinations

import numpy as np

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.comparison.compare import Comparison, Contender
from phevec.analytics.evaluation.report.findings import Row, StudyFindings
from phevec.analytics.evaluation.report.summary import with_interval
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.state import STATE
from phevec.analytics.evaluation.tasks.study import Study
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task
from phevec.analytics.vector_ages import ages_in_words
from phevec.errors import Unsupported
from phevec.modeling.serving.external import stored_vectors
from phevec.modeling.serving.registry import LoadedModel
from phevec.warehouse.publish import Publication

_FRESH_DAYS = 30
_MOST_OUTCOMES = 6
_VERDICTS = {"better": "ahead", "worse": "behind", "unclear": "not clearly apart"}
_NO_PROBES = (
    "Every model was fitted and scored on the same people: those who have an imported vector. "
    "So this run keeps no probes, and phevec predict goes on with the earlier ones."
)


def study_data(job: Publication, models: Sequence[LoadedModel]) -> StudyData:
    """In which a study takes only the rows that every one of `models` has a vector for."""
    external = {one.model_id: vectors for one in models if (vectors := stored_vectors(one.model))}
    return replace(StudyData.of(job), external=tuple(external.values()))


def prepare(
    task: Task, data: StudyData, index_date: date | None, settings: EvaluateSettings, min_cell_size: int
) -> list[PreparedStudy]:
    """As `Task.prepare`, without the forms that some contender cannot enter."""
    if not data.external:
        return task.prepare(data, index_date, settings)
    if task is STATE:
        raise Unsupported(
            f"The task state needs an encoder, to make a vector for every year of each history, and "
            f"{data.external[0].model_id} has none: it is a file of vectors made elsewhere. Choose another task."
        )
    prepared = task.prepare(data, index_date, settings)[0]
    hidden = [f"The hidden form is left out, with {no_hidden_form(data)}."] if task.hidden_form else []
    notes = [*prepared.study.notes, *hidden, *age_notes(prepared.study, data, min_cell_size), _NO_PROBES]
    return [prepared._replace(study=replace(prepared.study, notes=notes))]


def no_hidden_form(data: StudyData) -> str:
    """The reason, to follow "skipped, with"."""
    return f"no encoder for {data.external[0].model_id} to make its vectors again without the disease's codes"


def age_notes(study: Study, data: StudyData, min_cell_size: int) -> Iterator[str]:
    """One for all the imports of which the same can be said."""
    alike: dict[str, list[str]] = defaultdict(list)
    for vectors in data.external:
        ages = vectors.ages(study.rows)
        if said := ages_in_words(ages, Disclosure(min_cell_size)):
            behind = " phevec's own models saw the record up to that day." * bool(np.median(ages) > _FRESH_DAYS)
            alike[f"{said}.{behind}"].append(vectors.model_id)
    for said, model_ids in alike.items():
        yield f"At the index date, the vectors of {', '.join(model_ids)} were {said}"


def difference_notes(
    contenders: Sequence[Contender], gains: Callable[[Contender, Contender], Mapping[str, Row]]
) -> Iterator[str]:
    """Imported vectors against each other contender. `gains` gives the first's paired differences, by measure."""
    for one, other in combinations(sorted(contenders, key=lambda one: not one.is_external), 2):
        for measure, gain in gains(one, other).items() if one.is_external else ():
            said = f"{with_interval(gain, '+.3f')}, {_VERDICTS[gain.verdict]}"
            yield f"{measure}: {one.model_id} less {other.model_id} is {said}."


def with_differences(comparison: Comparison) -> Comparison:
    """With `difference_notes`, since its tables set a model only against the baselines."""
    if not comparison.external:
        return comparison
    findings, study = StudyFindings(comparison), comparison.study
    measures = {"Mean AUROC": ("mean_auroc", "")}
    if findings.is_by_outcome and len(study.labels.targets) <= _MOST_OUTCOMES:
        measures = {f"AUROC for {target.name}": ("auroc", target.id) for target in study.labels.targets}

    def gains(one: Contender, other: Contender) -> dict[str, Row]:
        return {
            measure: findings.get(one, "difference", name, target=target, against=other.yardstick)
            for measure, (name, target) in measures.items()
        }

    differences = difference_notes([one for one in comparison.trials if not one.is_baseline], gains)
    return replace(comparison, study=replace(study, differences=list(differences)))
