"""People and their records as CDM tables."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.etl.sources.tables import SYNTHETIC_SOURCE
from phevec.etl.synth.people import People
from phevec.etl.synth.records import Records
from phevec.etl.synth.schemas import SCHEMAS, make_table
from phevec.etl.synth.timeline import LAST_DAY, NEVER
from phevec.etl.synth.world import World

# OMOP leaves ids above two billion to sites.
FIRST_CONCEPT_ID = 2_000_000_001
# A row's id is its first possible one in the chunk plus its position, so chunks need not know of each other.
IDS_PER_PERSON = 1000
EHR = 32817
CDM_5_4 = 756265
END_OF_TIME = 47481  # 2099-12-31

SEXES = {8507: ("MALE", "M"), 8532: ("FEMALE", "F")}
RACES = {8527: ("White", "5"), 8516: ("Black or African American", "3"), 8515: ("Asian", "2")}
ETHNICITIES = {38003564: ("Not Hispanic or Latino", "Not Hispanic"), 38003563: ("Hispanic or Latino", "Hispanic")}
# In the order of a visit's setting.
VISITS = {
    9202: ("Outpatient Visit", "OP"),
    9203: ("Emergency Room Visit", "ER"),
    9201: ("Inpatient Visit", "IP"),
    262: ("Emergency Room and Inpatient Visit", "ERIP"),
}
# By domain: the table, and its date column.
EVENT_TABLES = {
    "Condition": ("condition_occurrence", "condition_start_date"),
    "Procedure": ("procedure_occurrence", "procedure_date"),
    "Observation": ("observation", "observation_date"),
}


def person_tables(people: People, person_id: np.ndarray, death: np.ndarray) -> dict[str, pa.Table]:
    birth = pa.array(people.birth.astype(np.int32), pa.date32())
    died = death < NEVER
    person = make_table(
        SCHEMAS["person"],
        len(people),
        person_id=person_id,
        gender_concept_id=np.array(list(SEXES))[people.female],
        year_of_birth=pc.year(birth),
        month_of_birth=pc.month(birth),
        day_of_birth=pc.day(birth),
        birth_datetime=birth.cast(pa.timestamp("us", "UTC")),
        race_concept_id=np.array([*RACES, 0])[people.race],
        ethnicity_concept_id=np.array(list(ETHNICITIES))[people.hispanic.astype(int)],
        care_site_id=people.site + 1,
    )
    period = make_table(
        SCHEMAS["observation_period"],
        len(people),
        observation_period_id=person_id,
        person_id=person_id,
        observation_period_start_date=people.entry,
        observation_period_end_date=np.minimum(people.leaving, death),
        period_type_concept_id=EHR,
    )
    return {
        "person": person,
        "observation_period": period,
        "death": make_table(
            SCHEMAS["death"], died.sum(), person_id=person_id[died], death_date=death[died], death_type_concept_id=EHR
        ),
        "deprivation": make_table(
            SCHEMAS["deprivation"], len(people), person_id=person_id, deprivation=people.deprivation
        ),
    }


def record_tables(world: World, people: People, person_id: np.ndarray, records: Records) -> dict[str, pa.Table]:
    first_id = (person_id[0] - 1) * IDS_PER_PERSON + 1
    visit_site = people.site[records.visit_person]
    tables = {
        "visit_occurrence": make_table(
            SCHEMAS["visit_occurrence"],
            len(visit_site),
            visit_occurrence_id=first_id + np.arange(len(visit_site)),
            person_id=person_id[records.visit_person],
            visit_concept_id=np.array(list(VISITS))[records.visit_setting],
            visit_start_date=records.visit_start,
            visit_end_date=records.visit_end,
            visit_type_concept_id=EHR,
            care_site_id=visit_site + 1,
        )
    }
    concepts = _source_concepts(world)
    dotted = concepts["concept_code"].combine_chunks()
    spellings = pa.concat_arrays([dotted, pc.replace_substring(dotted, ".", "")])
    drops_dot = ~world.of_sites("dotted")[visit_site]
    for domain, (table, date_column) in EVENT_TABLES.items():
        belongs = pc.equal(concepts["domain_id"], domain).to_numpy()[records.event_code]
        visit, code = records.event_visit[belongs], records.event_code[belongs]
        prefix = domain.lower()
        columns = {
            f"{table}_id": first_id + np.arange(len(visit)),
            "person_id": person_id[records.visit_person[visit]],
            # Standard concepts would need the licensed OMOP vocabulary.
            f"{prefix}_concept_id": 0,
            date_column: records.visit_start[visit],
            f"{prefix}_type_concept_id": EHR,
            "visit_occurrence_id": first_id + visit,
            f"{prefix}_source_value": spellings.take(code + len(dotted) * drops_dot[visit]),
            f"{prefix}_source_concept_id": FIRST_CONCEPT_ID + code,
        }
        tables[table] = make_table(SCHEMAS[table], len(visit), **columns)
    return tables


def reference_tables(world: World) -> dict[str, pa.Table]:
    """The tables that hold no people."""
    sites = world.of_sites("name")
    standard = {"Gender": SEXES, "Race": RACES, "Ethnicity": ETHNICITIES, "Visit": VISITS}
    standard["Type Concept"] = {EHR: ("EHR", "OMOP4976890")}
    rows = [
        (concept_id, name, domain, domain, domain, "S", code)
        for domain, concepts in standard.items()
        for concept_id, (name, code) in concepts.items()
    ]
    rows.append((0, "No matching concept", "Metadata", "None", "Undefined", "", "No matching concept"))
    source = make_table(
        SCHEMAS["cdm_source"],
        1,
        cdm_source_name=SYNTHETIC_SOURCE,
        cdm_source_abbreviation="phevec-synth",
        cdm_holder="phevec",
        source_description="Simulated people. No figure computed from them says anything about real patients.",
        source_release_date=[LAST_DAY],
        cdm_release_date=[LAST_DAY],
        cdm_version="5.4",
        cdm_version_concept_id=CDM_5_4,
        vocabulary_version="source concepts only",
    )
    return {
        "care_site": make_table(
            SCHEMAS["care_site"], len(sites), care_site_id=np.arange(len(sites)) + 1, care_site_name=sites
        ),
        "concept": pa.concat_tables([concept_table(rows), _source_concepts(world)]),
        "cdm_source": source,
    }


@cache
def _source_concepts(world: World) -> pa.Table:
    """One row for each code, in the vocabulary's order."""
    rows = []
    for (vocabulary_id, code), number in world.vocabulary.numbers.items():
        if not vocabulary_id.startswith("ICD"):
            domain = "Procedure"
        elif (vocabulary_id, code[0]) in (("ICD9CM", "V"), ("ICD10CM", "Z")):
            domain = "Observation"
        else:
            domain = "Condition"
        name = world.vocabulary.names[number]
        rows.append((FIRST_CONCEPT_ID + number, name, domain, vocabulary_id, f"{vocabulary_id} code", "", code))
    return concept_table(rows)


def concept_table(rows: list[tuple[int, str, str, str, str, str, str]]) -> pa.Table:
    columns = dict(zip(SCHEMAS["concept"].names, zip(*rows, strict=True), strict=False))
    columns["standard_concept"] = tuple(flag or None for flag in columns["standard_concept"])
    return make_table(SCHEMAS["concept"], len(rows), **columns, valid_start_date=0, valid_end_date=END_OF_TIME)
