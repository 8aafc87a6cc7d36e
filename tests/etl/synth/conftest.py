import json

import pandas as pd
import pyarrow.parquet as pq
import pytest

from phevec.etl.synth.long_tail import read_map
from phevec.jobs.synth import synth

EVENT_TABLES = {
    "condition_occurrence": ("condition", "condition_start_date"),
    "procedure_occurrence": ("procedure", "procedure_date"),
    "observation": ("observation", "observation_date"),
}


@pytest.fixture(scope="session")
def synthetic_folder(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("synthetic"), persons=8000)


@pytest.fixture(scope="session")
def read_synthetic(synthetic_folder):
    return lambda name: pq.read_table(synthetic_folder / name).to_pandas(date_as_object=False)


@pytest.fixture(scope="session")
def synthetic_people(read_synthetic):
    period = read_synthetic("observation_period").set_index("person_id")
    return (
        read_synthetic("person")
        .set_index("person_id")
        .assign(
            birth=lambda people: people.birth_datetime.dt.tz_localize(None),
            start=period.observation_period_start_date,
            end=period.observation_period_end_date,
            death=read_synthetic("death").set_index("person_id").death_date,
        )
    )


@pytest.fixture(scope="session")
def synthetic_events(read_synthetic):
    parts = []
    for table, (prefix, date) in EVENT_TABLES.items():
        names = {date: "date", f"{prefix}_source_concept_id": "concept_id", f"{prefix}_source_value": "source_value"}
        rows = read_synthetic(table).rename(columns=names)
        parts.append(rows[["person_id", "visit_occurrence_id", *names.values()]].assign(table=table))
    concepts = read_synthetic("concept")[["concept_id", "vocabulary_id", "concept_code"]]
    return pd.concat(parts).merge(concepts, how="left", validate="m:1").assign(year=lambda rows: rows.date.dt.year)


@pytest.fixture(scope="session")
def synthetic_phecodes(synthetic_events):
    """Events mapped and rolled up, with the sex of the most specific phecode."""
    mapping = read_map().assign(vocabulary_id=lambda rows: "ICD" + rows.flag + "CM")
    mapping = mapping[["vocabulary_id", "ICD", "phecode_unrolled", "sex"]]
    mapping.columns = ["vocabulary_id", "concept_code", "phecode", "sex"]
    return synthetic_events[["person_id", "date", "year", "vocabulary_id", "concept_code"]].merge(mapping)


@pytest.fixture(scope="session")
def synthetic_truth(synthetic_folder):
    return json.loads((synthetic_folder / "truth" / "truth.json").read_text())
