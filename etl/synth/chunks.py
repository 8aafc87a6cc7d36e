"""One chunk of people, from its seed to its tables."""

from datetime import date

import numpy as np
import pyarrow as pa

from phevec.etl.synth.disease import common_course, join, rare_course
from phevec.etl.synth.drugs_and_labs import drug_and_lab_tables
from phevec.etl.synth.people import draw_people
from phevec.etl.synth.records import record
from phevec.etl.synth.tables import person_tables, record_tables
from phevec.etl.synth.timeline import day_of
from phevec.etl.synth.truth import subtype_table
from phevec.etl.synth.world import World

CHUNK_SIZE = 2500


def count_chunks(persons: int) -> int:
    return -(-persons // CHUNK_SIZE)


def simulate_chunk(
    world: World, number: int, *, persons: int, seed: int, icd10_from: date, drugs_and_labs: bool = False
) -> tuple[dict[str, pa.Table], pa.Table]:
    """The chunk's CDM tables and its planted cases. It has its own random stream, so any worker gives the same rows."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    person_id = 1 + np.arange(number * CHUNK_SIZE, min((number + 1) * CHUNK_SIZE, persons))
    people = draw_people(world, len(person_id), rng)
    common, death = common_course(world, people, rng)
    episodes = join([common, rare_course(world, people, rng)])
    end = np.minimum(people.leaving, death)
    records = record(world, people, episodes, end, day_of(icd10_from), rng)
    tables = person_tables(people, person_id, death) | record_tables(world, people, person_id, records)
    if drugs_and_labs:
        tables |= drug_and_lab_tables(world, people, person_id, episodes, records, rng)
    return tables, subtype_table(world, people, person_id, end)
