"""Do a patient's neighbours have the patient's disease, with its codes in view and with its family hidden?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from phevec.analytics.evaluation.encoding import study_vectors
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.similarity.measures import NEIGHBOURS, Questions, neighbour_shares, rarest_and_random
from phevec.analytics.evaluation.tasks.phecodes import MAX_DIAGNOSES, Phecode, phecodes_of, read_phecodes
from phevec.analytics.evaluation.tasks.phenotyping import WithoutFamilies
from phevec.analytics.evaluation.tasks.population import FEWER_PEOPLE, Population, everyone_on
from phevec.analytics.evaluation.tasks.study import Labels, Part, Study, Target
from phevec.analytics.evaluation.tasks.task import PreparedStudy
from phevec.errors import Unsupported
from phevec.modeling.model import Model
from phevec.warehouse.database import collect

MIN_PEOPLE = 100
"""In the warehouse, for a phecode to count as a disease."""
MAX_PATIENTS = 10_000

RAREST = Target("rarest-disease", "Rarest disease", "visible")
RANDOM = Target("random-disease", "A random disease", "visible")
RAREST_HIDDEN = Target("rarest-disease-hidden", "Rarest disease, its family hidden", "hidden")
RANDOM_HIDDEN = Target("random-disease-hidden", "A random disease, its family hidden", "hidden")


@dataclass(frozen=True)
class _Family:
    questions: np.ndarray
    """The numbers of those that are asked with this family hidden."""
    emptied: np.ndarray
    """The rows that have no other code. They are neither asked about nor found."""


class SharedDiseases:
    """Each patient is asked about twice: the first half of `questions` has the rarest diseases."""

    def __init__(self, population: Population, index_date: date, settings: EvaluateSettings) -> None:
        rows = population.rows
        self.diseases, people, self._has = _diseases(population, index_date, settings)
        if len(rows) <= NEIGHBOURS or np.count_nonzero(np.diff(self._has.indptr)) < settings.min_test_cases:
            raise Unsupported(
                f"Similarity needs over {NEIGHBOURS} test people, and {settings.min_test_cases} of them "
                f"(setting evaluate.min_test_cases) with a phecode that {MIN_PEOPLE} people have. Use a larger CDM."
            )
        both = rarest_and_random(self._has, people, MAX_PATIENTS, settings.seed)
        self.questions = Questions(*map(np.concatenate, zip(*both, strict=True)))
        family = np.array([disease.family for disease in self.diseases])[self.questions.disease]
        names = np.sort(np.random.default_rng(settings.seed).permutation(np.unique(family))[: settings.max_phecodes])
        # Imported vectors cannot be made again without a family's codes.
        copies = WithoutFamilies(population, [] if population.data.external else names.tolist())
        self._families, parts = [], []
        for number, changed in copies.covariates().groupby("part"):
            emptied = changed.index[changed["n_codes"] == 0].to_numpy()
            asked = (family == names[number]) & ~np.isin(self.questions.patient, emptied)
            self._families.append(_Family(np.flatnonzero(asked & (len(rows) - len(emptied) > NEIGHBOURS)), emptied))
            parts.append(Part(np.empty(0, int), changed[changed["n_codes"] > 0]))
        no_labels = Labels([], np.empty((len(rows), 0), np.int8), {}, {})
        study = Study("similarity", index_date, rows, no_labels, population.attrition, [*parts, Part(np.empty(0, int))])
        self._prepared = PreparedStudy(
            study, lambda: as_served(population.histories()), lambda some: as_served(copies.histories(some))
        )

    def shares(self, model: Model) -> dict[Target, np.ndarray]:
        """For each measure, every patient's share. It is NaN for one who is not asked about."""
        everyone, hidden = np.arange(self._has.shape[0]), np.full(len(self.questions.patient), np.nan)
        matrices = study_vectors(model, self._prepared)
        for family, vectors in zip(self._families, matrices, strict=False):
            if len(family.questions):
                asked, candidates = self.questions.only(family.questions), np.delete(everyone, family.emptied)
                hidden[family.questions] = neighbour_shares(vectors, self._has, asked, candidates)
        return dict(_by_measure(neighbour_shares(next(matrices), self._has, self.questions, everyone), hidden))

    def chance(self) -> dict[Target, np.ndarray]:
        """The shares that neighbours drawn at random would have on average."""
        size, disease = self._has.shape[0], self.questions.disease
        others, hidden = self._has.sum(axis=0) - 1, np.full(len(disease), np.nan)
        for family in self._families:
            left = others - self._has[family.emptied].sum(axis=0)
            hidden[family.questions] = left[disease[family.questions]] / max(size - len(family.emptied) - 1, 1)
        return dict(_by_measure(others[disease] / (size - 1), hidden))

    def asked(self) -> dict[Target, Questions]:
        patients, diseases = (dict(_by_measure(values, values)) for values in self.questions)
        return {target: Questions(patients[target], diseases[target]) for target in patients}


def as_served(histories: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The vectors that `similar_patients` compares see each person from their last event, not from an index date."""
    return (batch.drop_columns("index_date") for batch in histories)


def _by_measure(visible: np.ndarray, hidden: np.ndarray) -> Iterator[tuple[Target, np.ndarray]]:
    return zip(
        (RAREST, RANDOM, RAREST_HIDDEN, RANDOM_HIDDEN), [*np.split(visible, 2), *np.split(hidden, 2)], strict=True
    )


def _diseases(
    population: Population, index_date: date, settings: EvaluateSettings
) -> tuple[list[Phecode], np.ndarray, sparse.csr_array]:
    """The phecodes that count, how many people in the warehouse have each, and the population's rows by them."""
    data, ids = population.data, population.rows["person_id"].to_numpy()
    confirmed = f"n_dates >= {settings.min_dates}"
    everyones = phecodes_of(data, data.known_events(everyone_on(data, index_date))).filter(confirmed)
    people = dict(everyones.aggregate("phecode, count(*)").fetchall())
    diseases = [one for one in read_phecodes(data, settings) if people.get(one.target.id, 0) >= MIN_PEOPLE]
    own = phecodes_of(data, population.events).filter(confirmed).select("person_id, phecode")
    pairs = collect(own, limit=MAX_DIAGNOSES, what="pairs of a person and a phecode", remedy=FEWER_PEOPLE).to_pandas()
    column = pd.Index([one.target.id for one in diseases]).get_indexer(pairs["phecode"])
    row, column = np.searchsorted(ids, pairs["person_id"])[column >= 0], column[column >= 0]
    has = sparse.csr_array((np.ones(len(row), np.int32), (row, column)), shape=(len(ids), len(diseases)))
    return diseases, np.array([people[one.target.id] for one in diseases], np.int64), has
