"""A kit: a frozen model with all that another site needs to validate it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.settings import EvaluateSettings, Question, StudySettings
from phevec.analytics.evaluation.tasks.catalogue import is_study
from phevec.analytics.evaluation.tasks.cohort_study import question_of
from phevec.analytics.evaluation.tasks.task import Task
from phevec.analytics.multisite.kits import archive
from phevec.analytics.multisite.kits.studies import CohortDescription, LocalCohorts, Pairs, require_sound_study
from phevec.analytics.multisite.results.files import from_files, to_files
from phevec.analytics.multisite.results.site_result import SiteResult
from phevec.analytics.multisite.settings import SiteName
from phevec.analytics.subtypes import frozen
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.code_spelling import DRUGS, LABS, LOCAL, is_local
from phevec.errors import InputError, SettingsError
from phevec.formats import require_format
from phevec.histories import TRAITS, Histories
from phevec.modeling.model import FILES, Model
from phevec.settings import Settings

FORMAT_VERSION = 2
MAX_TOKENS = 500_000
_OPTIONAL_EVENTS = {DRUGS: "drugs", LABS: "measurements"}
"""Vocabularies that a build has only with a setting of [cdm]."""


class KitDescription(BaseModel, frozen=True):
    """kit.json."""

    format_version: int = FORMAT_VERSION
    site: SiteName
    model_id: str
    phecodes: str
    phecode_map_hash: str
    min_cell_size: int
    population: str
    """One digest of all of the site's people, by which that site knows its own kit."""
    population_sketch: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    """A digest that survives people coming and going. Older kits have none."""
    evaluate: EvaluateSettings
    subtypes: SubtypeSettings
    cohorts: dict[int, CohortDescription] = {}
    """Those of its studies, by their ids at the kit's site."""


@dataclass(frozen=True)
class Kit:
    description: KitDescription
    model: Model
    probes: Mapping[str, Probes]
    """By the name of a task, of its hidden form, or of a study."""
    subtypes: Mapping[str, FrozenSubtypes]
    """By phecode."""
    reference: SiteResult | None = None
    id: str | None = None
    """A digest of the files, so there is none until they are packed."""

    @property
    def questions(self) -> dict[str, Question]:
        """Of its studies, by name."""
        return {name: question_of(probes.origin.settings) for name, probes in self.probes.items() if is_study(name)}

    def local_cohorts(self, given: Pairs) -> LocalCohorts:
        return LocalCohorts.parse(given, self.description.cohorts, self.questions.values())

    @property
    def attachments(self) -> dict[str, bytes]:
        """Named as in the registry."""
        return {Probes.file_name(task): probes.to_bytes() for task, probes in self.probes.items()} | {
            f"{frozen.FOLDER}/{frozen.file_name(phecode)}": found.to_bytes() for phecode, found in self.subtypes.items()
        }

    def probes_of(self, task: Task) -> list[Probes]:
        return [self.probes[form.name] for form in task.forms if form.name in self.probes]

    def to_files(self) -> dict[str, bytes]:
        reference = to_files(self.reference) if self.reference else {}
        return {
            "kit.json": self.description.model_dump_json(indent=2).encode(),
            **{f"model/{name}": content for name, content in self.model.to_files().items()},
            **{f"reference/{name}": content for name, content in reference.items()},
            **self.attachments,
        }

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path).expanduser()
        kit_id, files = archive.unpack(path)
        with _reading(path, "kit.json"):
            require_format(f"The kit {path}", json.loads(files["kit.json"])["format_version"], FORMAT_VERSION)
            description = KitDescription.model_validate_json(files["kit.json"])
        with _reading(path, "its model"):
            model = _model({name: files[f"model/{name}"] for name in FILES})
        with _reading(path, "a file of probes"):
            named = {name.removesuffix(".safetensors"): content for name, content in _inside(files, "probes").items()}
            probes = {task: _probes(task, content, model, description) for task, content in named.items()}
        with _reading(path, "a file of subtypes"):
            named = {frozen.phecode_of(name): content for name, content in _inside(files, frozen.FOLDER).items()}
            subtypes = {
                code: FrozenSubtypes.from_bytes(data, code, model.encoder.dimension) for code, data in named.items()
            }
        reference = from_files(_inside(files, "reference"), f"{path}/reference")
        return cls(description, model, probes, subtypes, reference, kit_id)

    def at_another_site(self) -> Self:
        """With its maker's local drugs and tests renamed, since another site gives the same ids to other things."""
        vocabulary = self.model.vocabulary
        # Local codes are in lower case, so no site's own code can match KIT/.
        names = tuple(name.replace(":", f":{LOCAL}KIT/", 1) if is_local(name) else name for name in vocabulary.names)
        return replace(self, model=replace(self.model, vocabulary=replace(vocabulary, names=names)))

    def require_events(self, cdm: Settings, codes: Iterable[str]) -> list[str]:
        """The kinds of event that the model reads and `codes` lack. It is an error if a setting leaves one out."""
        read = {token.partition(":")[0] for token in self.model.vocabulary.tokens_of if not is_local(token)}
        read -= {code.partition(":")[0] for code in codes}
        lacking = [setting for vocabulary, setting in _OPTIONAL_EVENTS.items() if vocabulary in read]
        if off := [setting for setting in lacking if not getattr(cdm, f"reads_{setting}")]:
            raise SettingsError(
                f"The kit's model reads {' and '.join(off)}, which this site leaves out. Set "
                f"{' and '.join(f'cdm.{setting} = true' for setting in off)}, even if the CDM has none, and build."
            )
        return lacking


@contextmanager
def _reading(path: Path, part: str) -> Iterator[None]:
    """A stranger's file can fail in any way, and every way means the same to the user."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | SettingsError) and "Upgrade phevec" in str(error):
            raise
        raise archive.damaged(path, f"{part} cannot be used, or needs a later phevec") from None


def _inside(files: Mapping[str, bytes], folder: str) -> dict[str, bytes]:
    return {name.partition("/")[2]: content for name, content in files.items() if name.startswith(f"{folder}/")}


def _model(files: Mapping[str, bytes]) -> Model:
    """Tried on one history, so that a model which cannot work fails before the validation starts."""
    if len(json.loads(files["vocabulary.json"])["names"]) > MAX_TOKENS:
        raise ValueError("too many tokens")
    model = Model.from_files(files)
    codes = ["NONE:NONE", *list(model.vocabulary.tokens_of)[-1:]]
    person = {"person_id": [1], "birth_date": [date(1970, 1, 1)], "dates": [[date(2020, 1, 1)] * len(codes)]}
    vector = model.encode(Histories.from_arrow(pa.table(person | {"codes": [codes]} | {name: [""] for name in TRAITS})))
    is_finite = all(np.isfinite(array).all() for array in (vector.sum(), *model.encoder.arrays().values()))
    profile = model.training_profile
    if profile is None or not is_finite or not np.isfinite(profile.drift(vector.sum(axis=0))):
        raise ValueError("the model gives no finite vector")
    return model


def _probes(task: str, content: bytes, model: Model, description: KitDescription) -> Probes:
    probes = Probes.from_bytes(content)
    if not probes.fits(model.encoder.dimension):
        raise ValueError("the probes are of another model")
    if not set(probes.covariates.levels) <= set(TRAITS):
        raise ValueError("the probes read an unknown trait")
    if probes.origin.task != task or is_study(task) != isinstance(probes.origin.settings, StudySettings):
        raise ValueError("the probes are of another task")
    if is_study(task):
        require_sound_study(task, probes, description.cohorts)
    return probes
