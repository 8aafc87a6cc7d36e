"""How much a representation gives when only a few people have been labelled."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from phevec.analytics.evaluation.comparison.examination import Examination
from phevec.analytics.evaluation.comparison.figures import Figure, figure
from phevec.analytics.evaluation.metrics.bootstrap import mean_of, resample
from phevec.analytics.evaluation.probes.batches import on_threads
from phevec.analytics.evaluation.probes.design import Columns
from phevec.analytics.evaluation.probes.learners import NewLearner
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.study import Study

REPEATS = 5
_TUNING_EVERY = 4


class FewLabelCurve:
    """Refits on seeded samples of people. A quarter of each sample chooses the penalty, so no other label is used."""

    def __init__(self, study: Study, examination: Examination, settings: EvaluateSettings, learner: NewLearner) -> None:
        self._study, self._examination, self._settings = study, examination, settings
        self._learner = learner
        self._labelled = np.unique(study.person[study.split("train", "validation")])
        self._sizes = sorted({size for size in settings.few_labels if size < len(self._labelled)})
        self._aurocs: dict[int, list[np.ndarray]] = defaultdict(list)
        """For each size, one array of repeats by draws for each target."""

    def add(self, columns: Columns, labels: np.ndarray) -> None:
        """`labels` has a column for each target of the curve that reads these columns."""
        test = self._study.split("test")
        tested = columns.take(test)

        def aurocs(rows: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
            logits = self._learner(columns, *rows).fit(labels).logits(tested)
            return list(map(self._examination.auroc, logits.T, labels[test].T))

        for size in self._sizes:
            self._aurocs[size].extend(np.stack(on_threads(aurocs, self._samples(size)), axis=1))

    def figures(self, with_everyone: list[np.ndarray]) -> Iterator[Figure]:
        """`with_everyone` holds the same targets' AUROC from the full fit, where the curve ends."""
        if not self._aurocs:
            return
        # The intervals resample the repeats too, since which people were labelled matters as much as who is tested.
        shares = resample(REPEATS, self._settings.resamples, self._settings.seed) / REPEATS
        curve = {size: (mean_of(np.array(found)) * shares).sum(axis=0) for size, found in self._aurocs.items()}
        for size, draws in (curve | {len(self._labelled): mean_of(np.array(with_everyone))}).items():
            place = {"factor": "labelled people", "level": str(size), "n_targets": len(with_everyone)}
            yield figure("few-label", "mean_auroc", draws, REPEATS if size in curve else None, **place)

    def _samples(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows to fit on and rows to tune on. Each repeat's smaller samples lie inside its larger ones."""
        for repeat in range(REPEATS):
            people = np.random.default_rng([self._settings.seed, repeat]).permutation(self._labelled)[:size]
            tunes = np.arange(size) % _TUNING_EVERY == 0
            fitting, tuning = (np.flatnonzero(np.isin(self._study.person, people[side])) for side in (~tunes, tunes))
            yield fitting, tuning
