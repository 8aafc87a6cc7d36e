"""`phevec explain`: list the codes that most move a person's or a subtype's similarity or risk."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from tabulate import tabulate

from phevec.analytics.evaluation.comparison.compare import DEMOGRAPHICS
from phevec.analytics.evaluation.kept_probes import probe_of
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.driver import collect
from phevec.errors import InputError, NotReady, SettingsError
from phevec.etl.build.code_names import name_of
from phevec.histories import Histories
from phevec.history_rows import history_rows
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model
from phevec.modeling.serving.occlusion import MAX_CODES, code_effects, cosine_to
from phevec.spark import session
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, CODE_NAME, PERSON
from phevec.warehouse.tables.subtypes import SUBTYPE_ASSIGNMENT

ARGUMENTS = {
    "person_id": {"nargs": "?", "metavar": "PERSON_ID"},
    "--subtype": {"metavar": "PHECODE:N", "help": "explain a subtype instead of a person"},
    "--like": {"metavar": "PERSON_ID", "help": "the similarity to this person"},
    "--risk": {"metavar": "TARGET", "help": "the risk of this phecode or outcome"},
    "--task": {
        "choices": ["onset", "outcomes", "phenotyping", "phenotyping-hidden"],
        "help": "whose probe gives the risk; default: onset",
    },
    "--model": {},
    "--top": {"type": "int", "metavar": "N", "help": "default: 15"},
}
IS_RECORDED = False

Score = Callable[[Vectors], np.ndarray]
_MEMBERS = 300


@dataclass(frozen=True)
class Explained:
    title: str
    codes: pd.DataFrame = field(repr=False, compare=False)
    """code, its name as `means`, and its `effect`, the largest first. Also a person's n_dates, or a subtype's share."""

    def __str__(self) -> str:
        shown = self.codes.astype(object).where(self.codes.notna(), None)
        return f"{self.title}\n{tabulate(shown, 'keys', showindex=False, floatfmt='.3g')}"


def explain(
    site: SiteLike = "site.toml",
    person_id: int | None = None,
    *,
    subtype: str | None = None,
    like: int | None = None,
    risk: str | None = None,
    task: str = "onset",
    model: str | None = None,
    top: int = 15,
) -> Explained:
    """Explain one person, or a `subtype` such as `153:2`.

    The score is the `risk` of a target of `task`; or the similarity to the person `like`; or else a person's
    similarity to their own vector, and a subtype's members' to their subtype.
    """
    if (person_id is None) == (subtype is None) or (like is not None and risk is not None) or top < 1:
        raise SettingsError("Name a person or a --subtype, at most one of --like and --risk, and a --top of 1 or more.")
    context = Context(site)
    site, warehouse, registry, (version, loaded) = (
        context.site,
        context.warehouse,
        context.registry,
        context.model(model),
    )
    probes = None if risk is None else probe_of(registry, version, warehouse.manifest, task, risk)
    with session(site.spark) as spark:
        if person_id is not None:
            people = _person(spark, warehouse, person_id)
            score, what = cosine_to(loaded.encode(people).sum(axis=0)), "similarity to their own vector"
        else:
            people, others = _members(spark, warehouse, version.model_id, str(subtype))
            score, what = _typicality(loaded, people, others), "similarity to their subtype, less that to the others"
        if like is not None:
            score = cosine_to(loaded.encode(_person(spark, warehouse, like)).sum(axis=0))
            what = "similarity to the other person"
        each = [people.take(np.array([number])) for number in range(len(people))]
        found = pd.concat(code_effects(loaded, one, _risk(loaded, probes, one) if probes else score) for one in each)
        codes = found if person_id is not None else _over_members(found, len(people), site.min_cell_size)
        codes = codes.sort_values("effect", key=abs, ascending=False, kind="stable").head(top)
        codes.insert(1, "means", codes["code"].map(_names(spark, warehouse, codes["code"].tolist())))
    whose = "the person's" if person_id is not None else "the members' mean"
    what = what if risk is None else f"{task} risk of {risk}"
    return Explained(f"What each code adds to {whose} {what}, by {version.model_id}:", codes.reset_index(drop=True))


def _risk(model: Model, probes: Probes, person: Histories) -> Score:
    """At their last event, and with their covariates held as they are."""
    covariates = {"age": person.age_days[-1] / 365.25, "n_codes": len(np.unique(person.token)), **person.traits}
    row = pd.DataFrame(covariates)

    def score(vectors: Vectors) -> np.ndarray:
        rows = row.iloc[np.zeros(vectors.shape[0], int)]
        return probes.risks(rows, None if model.method == DEMOGRAPHICS else vectors)[:, 0]

    return score


def _typicality(model: Model, members: Histories, others: Histories) -> Score:
    own = cosine_to(model.encode(members).sum(axis=0))
    if not len(others):
        return own
    rest = cosine_to(model.encode(others).sum(axis=0))
    return lambda vectors: own(vectors) - rest(vectors)


def _over_members(found: pd.DataFrame, members: int, min_cell_size: int) -> pd.DataFrame:
    codes = found.groupby("code", as_index=False).agg(share=("effect", "size"), effect=("effect", "sum"))
    codes = codes[codes["share"] >= min_cell_size]
    return codes.assign(share=(codes["share"] / members).round(2), effect=codes["effect"] / members)


def _person(spark: SparkSession, warehouse: Warehouse, person_id: int) -> Histories:
    is_own = F.col("person_id") == F.lit(str(person_id)).try_cast("bigint")
    found = _histories(warehouse.read(spark, CODE_EVENT).where(is_own), warehouse.read(spark, PERSON).where(is_own))
    if not len(found):
        raise InputError("The build has no coded event of that person. The view code_event shows who has some.")
    if len(found.names) > MAX_CODES:
        raise InputError(f"That person has more than {MAX_CODES:,} distinct codes, the most that can be explained.")
    return found


def _members(spark: SparkSession, warehouse: Warehouse, model_id: str, subtype: str) -> tuple[Histories, Histories]:
    """Seeded samples of the subtype and of the disease's other cases, each up to their landmark."""
    phecode, _, number = subtype.rpartition(":")
    if not (phecode and number.isdecimal()):
        raise SettingsError("Write a subtype as its phecode, a colon and its number, such as 153:2.")
    served = warehouse.read(spark, SUBTYPE_ASSIGNMENT).where(warehouse.served_rows(SUBTYPE_ASSIGNMENT))
    cases = served.where((F.col("model_id") == model_id) & (F.col("phecode") == phecode))

    def drawn(chosen: DataFrame) -> Histories:
        sample = chosen.orderBy(F.xxhash64("person_id")).limit(_MEMBERS).select("person_id", "landmark")
        events = (
            warehouse.read(spark, CODE_EVENT).join(F.broadcast(sample), "person_id").where("event_date <= landmark")
        )
        return _histories(events, warehouse.read(spark, PERSON))

    is_member = F.col("subtype").cast("string") == number
    if not len(members := drawn(cases.where(is_member))):
        raise NotReady(
            f"{model_id} has no subtype {number} of {phecode} on this build. See subtype_profile and `phevec status`."
        )
    return members, drawn(cases.where(~is_member))


def _histories(events: DataFrame, people: DataFrame) -> Histories:
    rows = collect(history_rows(events, people), limit=_MEMBERS, what="histories", remedy="")
    return Histories.from_arrow(rows.sort_by("person_id"))


def _names(spark: SparkSession, warehouse: Warehouse, codes: list[str]) -> dict[str, str | None]:
    """The packages name the ICD codes of a build that has no code_name."""
    token = F.concat_ws(":", "vocabulary_id", "code")
    rows = warehouse.read(spark, CODE_NAME).where(token.isin(codes)).select(token, "name").collect()
    built = {row[0]: row[1] for row in rows}
    return {code: built.get(code) or name_of(code) for code in codes}
