"""What was planted, in the form that tests compare an analysis with."""

from typing import Any

import numpy as np
import pyarrow as pa

from phevec.etl.synth.catalogue import PlantedDisease
from phevec.etl.synth.long_tail import phecodes_of
from phevec.etl.synth.people import People
from phevec.etl.synth.schemas import MARK, make_table
from phevec.etl.synth.world import World

FORMAT_VERSION = 1
SUBTYPES = pa.schema(
    [("person_id", pa.int64()), ("phecode", pa.string()), ("subtype", pa.string()), ("onset_date", pa.date32())], MARK
)


def subtype_table(world: World, people: People, person_id: np.ndarray, end: np.ndarray) -> pa.Table:
    """One row for each case. Someone who dies before the onset planned for them is no case."""
    cases = np.flatnonzero(people.planted_onset <= end)
    groups = [world.groups[number] for number in people.group[cases]]
    return make_table(
        SUBTYPES,
        len(cases),
        person_id=person_id[cases],
        phecode=[group.disease.phecode for group in groups],
        subtype=[group.name for group in groups],
        onset_date=people.planted_onset[cases],
    )


def describe_diseases(world: World) -> dict[str, Any]:
    return {disease.phecode: _describe(world, disease) for disease in world.catalogue.planted}


def _describe(world: World, disease: PlantedDisease) -> dict[str, Any]:
    def phecodes(names: tuple[str, ...]) -> list[str]:
        """The most specific phecode of each condition that has one."""
        found = (phecodes_of(world.conditions[world.number[name]]) for name in names)
        return sorted({rolled_up[-1] for rolled_up in found if rolled_up})

    subtypes = disease.subtypes
    return {
        "name": disease.condition.replace("_", " "),
        "hazard_order": sorted(subtypes, key=lambda name: -subtypes[name].hazard),
        "subtypes": {
            name: {
                "excess_hazard": subtype.hazard,
                "comorbidities": phecodes(subtype.before + subtype.at_onset),
                "gained_later": phecodes(subtype.later),
            }
            for name, subtype in subtypes.items()
        },
    }
