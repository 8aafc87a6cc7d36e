"""The codes that most move a person's or a subtype's similarity or risk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from tabulate import tabulate

from phevec.analytics.disclosure import Disclosure
from phevec.errors import InputError, NotReady, SettingsError
from phevec.histories import Histories
from phevec.modeling.methods.demographics import DEMOGRAPHICS
from phevec.modeling.model import Model
from phevec.modeling.serving.occlusion import MAX_CODES, Score, along, code_effects, cosine_to
from phevec.warehouse.database import Database, Relation, from_spark_sql
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.history_batches import history_batches
from phevec.warehouse.known import histories_at
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import VISIT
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
            sides = _sides(db, warehouse, loaded.model_id, question.subtype)
            people, whose = _gathered(to_landmarks(db, _sample(db, sides).filter("is_member"))), "the members' mean"
            score = along(sampled_directions(db, model, sides, 1))
            what = "similarity to their subtype, less that to the others"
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


def sampled_directions(db: Database, model: Model, sides: Relation, n_contrasts: int) -> np.ndarray:
    """For each contrast, the direction of its members' mean vector less that of the others', from seeded samples.

    `sides` has `contrast`, which counts from 0, `is_member`, person_id, and the landmark as index_date.
    """
    sample = _sample(db, sides)
    rows = sample.select("2 * contrast + is_member::INT, dense_rank() OVER (ORDER BY person_id, index_date) - 1")
    side, row = np.array(rows.fetchall()).T
    sums = np.zeros((2 * n_contrasts, model.encoder.dimension))
    belongs = sparse.csc_array((np.ones(len(row)), (side, row)), (len(sums), row.max() + 1))
    for batch in to_landmarks(db, sample):
        sums += belongs[:, batch["row"].to_numpy()] @ model.encode(Histories.from_arrow(batch))
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    units = np.divide(sums, lengths, out=np.zeros_like(sums), where=lengths > 0)
    return units[1::2] - units[::2]


def to_landmarks(db: Database, rows: Relation, **tables: Relation) -> Iterator[pa.RecordBatch]:
    """As `histories_at`, but as a subtype sees them: in whole years, whether or not a stay is going on."""
    for batch in histories_at(db, rows, visit=db.read(VISIT).limit(0), **tables):
        yield batch.drop_columns("index_date")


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
    person = db.keep(db.sql("FROM {person} WHERE person_id = try_cast({id} AS BIGINT)", id=text))
    events = db.sql("FROM {code_event} WHERE person_id = try_cast({id} AS BIGINT)", id=text)
    if not (batches := list(history_batches(db, events, person))):
        raise InputError("The build has no coded event of that person. The view code_event shows who has some.")
    if len((found := _gathered(batches)).names) > MAX_CODES:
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
    batches = list(histories_at(db, rows, warehouse.build.as_of))
    return _gathered(batches) if batches else None


def _served(db: Database, warehouse: Warehouse, table: Table) -> Relation:
    return db.read(table).filter(from_spark_sql(warehouse.served_rows(table)))


def _sides(db: Database, warehouse: Warehouse, model_id: str, subtype: str) -> Relation:
    """The subtype and the disease's other cases, as one contrast."""
    phecode, _, number = subtype.rpartition(":")
    if not (phecode and number.isdecimal()):
        raise SettingsError("Write a subtype as its phecode, a colon and its number, such as 153:2.")
    sides = db.sql(
        """SELECT 0 AS contrast, subtype::VARCHAR = {number} AS is_member, person_id, landmark AS index_date
        FROM {served} WHERE model_id = {model_id} AND phecode = {phecode}""",
        served=_served(db, warehouse, SUBTYPE_ASSIGNMENT),
        model_id=model_id,
        phecode=phecode,
        number=number,
    )
    if not len(sides.filter("is_member")):
        raise NotReady(
            f"{model_id} has no subtype {number} of {phecode} on this build. See subtype_profile and `phevec status`."
        )
    return sides


def _sample(db: Database, sides: Relation) -> Relation:
    define_xxhash64(db)
    query = "FROM {drawn} QUALIFY row_number() OVER (PARTITION BY contrast, is_member ORDER BY draw) <= {size}"
    return db.keep(db.sql(query, drawn=sides.select("*, xxhash64(person_id) AS draw"), size=_SAMPLED_CASES))


def _gathered(batches: Iterable[pa.RecordBatch]) -> Histories:
    return Histories.from_arrow(pa.Table.from_batches(batches))


def _names(db: Database, codes: list[str]) -> dict[str, str | None]:
    query = "SELECT concat_ws(':', vocabulary_id, code) AS token, name FROM {code_name} WHERE token IN {codes}"
    return dict(db.sql(query, codes=codes).fetchall())
