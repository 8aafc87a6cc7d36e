"""Subtyping on real controls: cohorts that mix unrelated diseases, and the same cohorts with their codes shuffled.

    python -m benchmarks.subtypes SITE [--model M] [--mixtures N] [--seed S] [--overlap] [--shuffled]

SITE is built and has a model. Nothing is written to it. Seed 1 drew the mixtures that the method was developed on.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score

from phevec.analytics.subtypes.cases import Cases
from phevec.analytics.subtypes.encoded_cases import EncodedCases
from phevec.analytics.subtypes.search import find_subtypes
from phevec.analytics.subtypes.selection import Request, select
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.verdict import associations, judge
from phevec.jobs.context import Context
from phevec.modeling.model import Model
from phevec.warehouse.database import Database, Relation

FEWEST, MOST, LEAST_SHARE = 300, 5000, 0.05
_SETTINGS = SubtypeSettings()

_SHUFFLED = """WITH events AS (FROM {code_event} SEMI JOIN {members} USING (person_id))
SELECT slot.* EXCLUDE (place) REPLACE (drawn.vocabulary_id AS vocabulary_id, drawn.code AS code)
FROM (SELECT *, row_number() OVER (ORDER BY person_id, event_date, vocabulary_id, code) AS place FROM events) slot
JOIN (SELECT *, row_number() OVER (ORDER BY hash(person_id, event_date, code)) AS place FROM events) drawn
USING (place)"""
_PHECODES = """SELECT person_id, phecode, min(event_date) AS first_date
FROM {events} JOIN {phecode_map} USING (vocabulary_id, code) GROUP BY ALL"""


def mixtures(db: Database, seed: int, *, overlap: bool) -> Iterator[pd.DataFrame]:
    """Two to five phecodes of different chapters, in turn, with person_id, phecode and first_date of each member.

    Without `overlap`, nobody has two of them. With it, a member belongs to the disease that they were drawn for.
    """
    rng = np.random.default_rng(seed)
    query = "SELECT phecode, category, count(*) AS n FROM {person_phecode} JOIN {phecode} USING (phecode) GROUP BY ALL"
    phecodes = db.sql(query).order("phecode").df()
    drawn = 0
    while True:
        count, total = 2 + drawn % 4, np.exp(rng.uniform(np.log(FEWEST), np.log(MOST)))
        sizes = (total * (LEAST_SHARE + (1 - LEAST_SHARE * count) * rng.dirichlet(np.ones(count)))).round().astype(int)
        chosen, left = [], phecodes
        for size in sizes:
            if len(enough := left[left["n"] >= size]):
                chosen.append(enough.iloc[rng.integers(len(enough))])
                left = left[left["category"] != chosen[-1]["category"]]
        if len(chosen) < count:
            continue
        query = "SELECT person_id, phecode, first_date FROM {person_phecode} WHERE phecode IN {chosen} ORDER BY ALL"
        holders = db.sql(query, chosen=[one["phecode"] for one in chosen]).df().sample(frac=1, random_state=rng)
        holders = holders.drop_duplicates("person_id", keep="first" if overlap else False)
        parts = [holders[holders["phecode"] == one["phecode"]][:size] for one, size in zip(chosen, sizes, strict=True)]
        if list(map(len, parts)) == list(sizes):
            drawn += 1
            yield pd.concat(parts).sort_values("person_id")


def cases_of(db: Database, model: Model, members: pd.DataFrame, *, shuffled: bool) -> tuple[Cases, pd.DataFrame]:
    """As `subtypes --cohort` reads them, in order of person_id, with the catalogue of phecodes."""
    rows = db.keep(pa.Table.from_pandas(members, preserve_index=False))
    columns = "1 AS cohort_definition_id, person_id AS subject_id, first_date::DATE AS cohort_start_date"
    tables: dict[str, Relation] = {"cohort": rows.select(columns)}
    tables["cohort_definition"] = db.sql("SELECT 1 AS cohort_definition_id, 'Mixture' AS cohort_definition_name")
    if shuffled:
        tables["code_event"] = db.keep(db.sql(_SHUFFLED, members=rows))
        tables["person_phecode"] = db.keep(db.sql(_PHECODES, events=tables["code_event"]))
    selection = select(
        db, Request((), cohort=1), 1, read=lambda one: tables[one.name] if one.name in tables else db.read(one)
    )
    ((_, cases),) = EncodedCases(selection, model, {"cohort:1": 0}, _SETTINGS)
    return cases, selection.catalogue


def subtypes_of(cases: Cases, catalogue: pd.DataFrame | None) -> np.ndarray:
    """One group unless the verdict is `subtypes`. Without a catalogue there are no markers."""
    family = None if catalogue is None else catalogue["family"]
    mixture, evidence = find_subtypes(cases.vectors, _SETTINGS, held=cases.held, family=family, codes=cases.codes)
    subtype = mixture.assign(cases.vectors, cases.held)
    verdict = judge(len(cases), mixture.count, evidence, associations(cases.people, subtype), _SETTINGS)
    return np.ones(len(cases), int) if verdict.flagged else subtype


def told_the_number(cases: Cases, count: int) -> dict[str, np.ndarray]:
    """On the phecodes of 11 or more members, each the best of ten starts."""
    from stepmix import StepMix

    held = cases.held.matrix[:, cases.held.matrix.sum(axis=0) >= 11].toarray()
    k_means: Callable[[np.ndarray], np.ndarray] = KMeans(count, n_init=10, random_state=0).fit_predict
    classes = StepMix(count, measurement="binary", n_init=10, abs_tol=1e-3, random_state=0, verbose=0, progress_bar=0)
    with warnings.catch_warnings(action="ignore"):
        return {
            "k-means": k_means(held),
            "k-means on TF-IDF": k_means(TfidfTransformer().fit_transform(held).toarray()),
            "latent classes": classes.fit(held).predict(held),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("site")
    parser.add_argument("--model")
    parser.add_argument("--mixtures", type=int, default=24)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--overlap", action="store_true", help="keep people who have two of the diseases")
    parser.add_argument("--shuffled", action="store_true", help="the negative control")
    asked = parser.parse_args()
    context, rows = Context(asked.site), []
    model = context.model(asked.model).model
    with context.warehouse.connect() as db:
        for _, members in zip(range(asked.mixtures), mixtures(db, asked.seed, overlap=asked.overlap), strict=False):
            cases, catalogue = cases_of(db, model, members, shuffled=asked.shuffled)
            found, sizes = {"phevec": subtypes_of(cases, catalogue)}, members["phecode"].value_counts()
            n_found = len(set(found["phevec"]))
            row = {"right number": float(n_found == (1 if asked.shuffled else len(sizes)))}
            if not asked.shuffled:
                found |= {"without markers": subtypes_of(cases, None)} | told_the_number(cases, len(sizes))
                row |= {name: adjusted_rand_score(members["phecode"], groups) for name, groups in found.items()}
            rows.append(row)
            print(sizes.to_dict(), f"{n_found} found", *(f"{figure:.2f}" for figure in row.values()), flush=True)
    print(pd.DataFrame(rows).agg(["mean", "sem", "min"]).T.to_markdown(floatfmt=".2f"))


if __name__ == "__main__":
    main()
