"""What a patient's neighbours have in common with the patient. These functions read only arrays."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from phevec.analytics.evaluation.probes.design import Vectors
from phevec.analytics.evaluation.similarity.neighbours import nearest

NEIGHBOURS = 10
NEIGHBOURS_FOR_DEATH = 50


class Questions(NamedTuple):
    """Patients, each with one disease of theirs."""

    patient: np.ndarray
    disease: np.ndarray

    def only(self, kept: np.ndarray) -> "Questions":
        return Questions(self.patient[kept], self.disease[kept])


def rarest_and_random(has: sparse.csr_array, people: np.ndarray, limit: int, seed: int) -> tuple[Questions, Questions]:
    """For the same seeded sample of up to `limit` patients. `has` is patients by diseases, which `people` have each."""
    random, held = np.random.default_rng(seed), np.diff(has.indptr)
    patient = np.sort(random.permutation(np.flatnonzero(held))[:limit])
    ordered = has.indices[np.lexsort((has.indices, people[has.indices], np.repeat(np.arange(len(held)), held)))]
    first = has.indptr[patient]
    return Questions(patient, ordered[first]), Questions(patient, ordered[first + random.integers(held[patient])])


def neighbour_shares(
    vectors: Vectors, has: sparse.csr_array, questions: Questions, candidates: np.ndarray
) -> np.ndarray:
    """For each question, the share of the patient's `NEIGHBOURS` among `candidates` who have the disease too."""
    patients, place = np.unique(questions.patient, return_inverse=True)
    neighbours = nearest(vectors, patients, candidates, NEIGHBOURS)[place]
    found = has[neighbours.ravel(), np.repeat(questions.disease, NEIGHBOURS)] if len(place) else np.zeros(0)
    return (found != 0).reshape(-1, NEIGHBOURS).mean(axis=1)


def neighbour_risks(
    vectors: Vectors, patients: np.ndarray, candidates: np.ndarray, days: np.ndarray, dies: np.ndarray
) -> np.ndarray:
    """For each patient, the Kaplan-Meier risk of death among their `NEIGHBOURS_FOR_DEATH` in `candidates`.

    `days` and `dies` tell how each row's follow-up ends, by the horizon at the latest.
    """
    neighbours = nearest(vectors, patients, candidates, NEIGHBOURS_FOR_DEATH)
    # Somebody who leaves on the day of a death was still at risk of it.
    order = np.argsort(2 * days[neighbours] - dies[neighbours], axis=1)
    deaths = np.take_along_axis(dies[neighbours], order, axis=1)
    # Rounded, so that equal risks tie whatever the order of their factors.
    return (1 - (1 - deaths / np.arange(NEIGHBOURS_FOR_DEATH, 0, -1)).prod(axis=1)).round(12)
