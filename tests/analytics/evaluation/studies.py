"""Studies made from arrays, with no warehouse."""

from datetime import date

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from phevec.analytics.evaluation.comparison.compare import Contender, compare
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.study import AttritionStep, CaseDefinition, Study, Target, label

INDEX_DATE = date(2019, 12, 31)
MODEL = Contender("svd", "svd/1", "svd")
COUNTS = Contender("counts", "counts/1", "counts")
DEMOGRAPHICS = Contender("demographics", "demographics/1", "demographics")
QUICK = EvaluateSettings(resamples=200, few_labels=(), min_train_cases=30, min_test_cases=10)


def people(count, seed=0, **columns):
    random = np.random.default_rng(seed)
    usual = {
        "person_id": np.arange(count) + 7_000_000_000,
        "index_date": INDEX_DATE,
        "split": random.choice(["train", "validation", "test"], count, p=[0.55, 0.15, 0.3]),
        "age": random.uniform(18, 90, count),
        "n_codes": random.integers(1, 30, count),
        "sex": random.choice(["female", "male"], count),
        **dict.fromkeys(("race", "ethnicity", "deprivation", "site"), "unknown"),
    }
    return pd.DataFrame(usual | columns)


def study_of(rows, cases, settings=QUICK, task="onset"):
    """`cases` maps a target, or its id, to who has it."""
    targets = [one if isinstance(one, Target) else Target(one, f"Disease {one}", "chapter") for one in cases]
    definitions = [CaseDefinition(target, is_case, {}) for target, is_case in zip(targets, cases.values(), strict=True)]
    everyone = AttritionStep("people in the warehouse", 0, rows["person_id"].nunique())
    return Study(task, INDEX_DATE, rows, label(rows, definitions, settings), [everyone])


def compared(study, matrices, settings=QUICK):
    """`matrices` maps each contender but demographics to its vectors."""
    return compare([study], [*matrices, DEMOGRAPHICS], lambda one: [matrices[one]], settings, 11)


def planted(count=4000, seed=0):
    """People, the model's and counts' vectors, and diseases that each, both or neither can see."""
    random = np.random.default_rng(seed)
    rows = people(count, seed)
    dense = random.normal(size=(count, 8)).astype(np.float32)
    counts = sparse.csr_array((random.random((count, 40)) < 0.2).astype(np.float32))
    logits = {
        "in-vector": 1.5 * dense[:, 0] - 2,
        "in-counts": 3 * counts[:, [0]].toarray().ravel() - 3,
        "in-age": (rows["age"].to_numpy() - 54) / 15 - 2,
        "noise": np.full(count, -2.0),
    }
    cases = {name: random.random(count) < expit(values) for name, values in logits.items()}
    return rows, {MODEL: dense, COUNTS: counts}, cases
