"""The codes that most move a person's or a subtype's similarity or risk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
from tabulate import tabulate

from phevec.analytics.disclosure import Disclosure
from phevec.errors import InputError, NotReady, SettingsError
from phevec.histories import Histories
from phevec.modeling.methods.demographics import DEMOGRAPHICS
from phevec.modeling.model import Model
from phevec.modeling.serving.occlusion import MAX_CODES, Score, code_effects, cosine_to
from phevec.warehouse.database import Database, Relation, from_spark_sql
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.history_batches import history_batches
from phevec.warehouse.known import histories_at
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import PERSON
from phevec.warehouse.tables.evaluation import PREDICTION
from phevec.warehouse.tables.subtypes import SUBTYPE_ASSIGNMENT

if TYPE_CHECKING:
    from phevec.analytics.evaluation.probes.frozen import Probes
    from phevec.modeling.serving.registry import LoadedModel

_SAMPLED_CASES = 300


@dataclass(frozen=True)
class Explained:
    title: str
    codes: pd.DataFrame = field(repr=False, compare=False)
    """code, its name as `means`, and its `effect`, the largest first. Also a person's n_dates, or a subtype's share."""

    def __str__(self) -> str:
        shown = self.codes.astype(object).where(self.codes.notna(), None)
        return f"{self.title}\n{tabulate(shown, 'keys', showindex=False, floatfmt='.3g')}"


@dataclass(frozen=True)
class Question:
    """Whom to explain, a person or a subtype, and what to compare them with."""

    person_id: int | None
    subtype: str | None
    like: int | None
    risk: str | None
    top: int

    def __post_init__(self) -> None:
        if (self.person_id is None) == (self.subtype is None) or None not in (self.like, self.risk) or self.top < 1:
            raise SettingsError(
                "Name a person or a --subtype, at most one of --like and --risk, and a --top of 1 or more."
            )


def answer(
    question: Question,
    warehouse: Warehouse,
    loaded: "LoadedModel",
    probe: "Probes | None",
    cells: Disclosure,
    packaged_name: Callable[[str], str | None],
) -> Explained:
    """`probe` gives the question's risk. `packaged_name` names a code that the build's `code_name` does not."""
    model = loaded.model
    with warehouse.connect() as db:
        if question.subtype is None:
            people, whose = _person(db, question.person_id), "the person's"
            score, what = _similarity(model, people), "similarity to their own vector"
        else:
            people, others = _sampled_cases(db, warehouse, loaded.model_id, question.subtype)
            score, what = _typicality(model, people, others), "similarity to their subtype, less that to the others"
            whose = "the members' mean"
        if question.like is not None:
            score, what = _similarity(model, _person(db, question.like)), "similarity to the other person"
        if probe:
            what = f"{probe.origin.task} risk of {question.risk}"
            if question.subtype is None and (scored := _as_scored(db, warehouse, loaded.model_id, probe, people)):
                people, what = scored, f"{what} on its index date"
            score = risk_score(model, probe, people)
        codes = code_effects(model, people, score)
        if question.subtype is not None:
            codes = _over_members(codes, len(people), cells)
        codes = codes.sort_values("effect", key=abs, ascending=False, kind="stable").head(question.top)
        names = _names(db, codes["code"].tolist())
    codes.insert(1, "means", [names.get(code) or packaged_name(code) for code in codes["code"]])
    return Explained(f"What each code adds to {whose} {what}, by {loaded.model_id}:", codes.reset_index(drop=True))


def _similarity(model: Model, people: Histories) -> Score:
    return cosine_to(model.encode(people).sum(axis=0))


def _typicality(model: Model, members: Histories, others: Histories | None) -> Score:
    own = _similarity(model, members)
    if others is None:
        return own
    rest = _similarity(model, others)
    return lambda vectors, person: own(vectors, person) - rest(vectors, person)


def risk_score(model: Model, probes: "Probes", people: Histories) -> Score:
    """A column for each target, with the covariates held as they are. A forecast takes the age on the index date."""
    from phevec.analytics.evaluation.tasks.catalogue import form_named, is_study

    is_forecast = is_study(probes.origin.task) or form_named(probes.origin.task).is_forecast
    ages = np.maximum((people.now if is_forecast else people.last_day) - people.birth_day, 0) / 365.25
    n_codes = [len(np.unique(tokens)) for tokens in np.split(people.token, people.offsets[1:-1])]
    covariates = pd.DataFrame({"age": ages, "n_codes": n_codes, **people.traits})
    reads_vectors = model.method != DEMOGRAPHICS.name
    return lambda vectors, person: probes.risks(covariates.iloc[person], vectors if reads_vectors else None)


def _over_members(effects: pd.DataFrame, members: int, cells: Disclosure) -> pd.DataFrame:
    codes = effects.groupby("code", as_index=False).agg(share=("effect", "size"), effect=("effect", "sum"))
    codes = codes[cells.describes(codes["share"])]
    return codes.assign(share=(codes["share"] / members).round(2), effect=codes["effect"] / members)


def _person(db: Database, person_id: object) -> Histories:
    # DuckDB would round 1.5 to somebody's id.
    text = str(person_id) if str(person_id).strip().lstrip("+-").isdecimal() else None
    found = _histories(db, db.sql("FROM {code_event} WHERE person_id = try_cast({id} AS BIGINT)", id=text))
    if found is None:
        raise InputError("The build has no coded event of that person. The view code_event shows who has some.")
    if len(found.names) > MAX_CODES:
        raise InputError(f"That person has more than {MAX_CODES:,} distinct codes, the most that can be explained.")
    return found


def _as_scored(
    db: Database, warehouse: Warehouse, model_id: str, probe: "Probes", person: Histories
) -> Histories | None:
    """The history behind the person's latest served risk, if they have one."""
    if not warehouse.has(PREDICTION):
        return None
    rows = db.sql(
        """SELECT person_id, max(index_date) AS index_date FROM {served}
        WHERE model_id = {model_id} AND task = {task} AND target IN {targets} AND person_id = {id} GROUP BY ALL""",
        served=_served(db, warehouse, PREDICTION),
        model_id=model_id,
        task=probe.origin.task,
        targets=probe.targets,
        id=int(person.person_id[0]),
    )
    return next(map(Histories.from_arrow, histories_at(db, rows, warehouse.build.as_of)), None)


def _served(db: Database, warehouse: Warehouse, table: Table) -> Relation:
    return db.read(table).filter(from_spark_sql(warehouse.served_rows(table)))


def _sampled_cases(
    db: Database, warehouse: Warehouse, model_id: str, subtype: str
) -> tuple[Histories, Histories | None]:
    """Seeded samples of the subtype and of the disease's other cases, each up to their landmark."""
    phecode, _, number = subtype.rpartition(":")
    if not (phecode and number.isdecimal()):
        raise SettingsError("Write a subtype as its phecode, a colon and its number, such as 153:2.")
    served = _served(db, warehouse, SUBTYPE_ASSIGNMENT)
    define_xxhash64(db)
    query = """FROM {code_event} JOIN (
          SELECT person_id, landmark FROM {served}
          WHERE model_id = {model_id} AND phecode = {phecode} AND (subtype::VARCHAR = {number}) = {is_member}
          ORDER BY xxhash64(person_id) LIMIT {size}
        ) USING (person_id) WHERE event_date <= landmark"""
    values = {"served": served, "model_id": model_id, "phecode": phecode, "number": number, "size": _SAMPLED_CASES}
    members, others = (_histories(db, db.sql(query, is_member=is_member, **values)) for is_member in (True, False))
    if members is None:
        raise NotReady(
            f"{model_id} has no subtype {number} of {phecode} on this build. See subtype_profile and `phevec status`."
        )
    return members, others


def _histories(db: Database, events: Relation) -> Histories | None:
    events = db.keep(events)
    batches = list(history_batches(db, events, db.read(PERSON).join(events, "person_id", how="semi")))
    return Histories.from_arrow(pa.Table.from_batches(batches)) if batches else None


def _names(db: Database, codes: list[str]) -> dict[str, str | None]:
    query = "SELECT concat_ws(':', vocabulary_id, code) AS token, name FROM {code_name} WHERE token IN {codes}"
    return dict(db.sql(query, codes=codes).fetchall())
