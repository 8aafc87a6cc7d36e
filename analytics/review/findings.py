"""The risks, subtypes and strata that the views show of the reviewed people."""

from collections.abc import Iterator

from phevec.analytics.evaluation.tasks.catalogue import form_named, is_study
from phevec.analytics.evaluation.tasks.cohort_study import in_words
from phevec.analytics.evaluation.tasks.outcome import Outcome
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.review.chart import Place, Risk
from phevec.analytics.review.rows_by_person import RowsByPerson
from phevec.query.in_process import translate
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.publish import Publication, picked
from phevec.warehouse.results import Result
from phevec.warehouse.tables.evaluation import PREDICTION
from phevec.warehouse.tables.subtypes import STRATUM_ASSIGNMENT

MOST_RISKS = 50
"""Of one task, for one person."""


def served_risks(job: Publication, people: Relation) -> Iterator[Risk]:
    """Each person's highest first, within each task."""
    manifest = job.manifest
    for result in filter(manifest.is_current, manifest.of_kind("risks")):
        names, question = _target_names(job, result), _question(str(result.task))
        for row in RowsByPerson(_risks(job.db, result, people), "risk DESC, target", "risks").table.to_pylist():
            yield Risk(**row, result=result, question=question, name=names[row["target"]])


def _risks(db: Database, result: Result, people: Relation) -> Relation:
    return db.sql(
        """SELECT person_id, index_date AS known_by, target, risk, mean,
          count(*) OVER (PARTITION BY person_id) AS n_targets
        FROM {scored} SEMI JOIN {people} USING (person_id)
        JOIN (SELECT target, avg(risk) AS mean FROM {scored} GROUP BY ALL) USING (target)
        QUALIFY row_number() OVER (PARTITION BY person_id ORDER BY risk DESC, target) <= {most}""",
        scored=db.read(PREDICTION).filter(picked(result.scope)),
        people=people,
        most=MOST_RISKS,
    )


def _question(task: str) -> str:
    return f"{form_named(task).title}, from entry to its cohort" if is_study(task) else form_named(task).heading


def _target_names(job: Publication, result: Result) -> dict[str, str]:
    """Of the result's subjects."""
    data, task = StudyData(job.db), str(result.task)
    if form_named(task).targets_are_phecodes:
        return dict(data.sql("SELECT phecode, name FROM {phecode}").fetchall())
    names = {}
    for target in result.subjects:
        if is_study(task):
            outcome, _, days = target.partition("@")
            names[target] = f"{Outcome.parse(outcome).name(data)} within {in_words(int(days))}"
        elif target.startswith("cohort-"):
            names[target] = Outcome.parse(target.replace("-", ":")).name(data)
        else:
            names[target] = target.replace("-", " ").capitalize()
    return names


def served_places(job: Publication, people: Relation) -> list[Place]:
    own = RowsByPerson(_cases(job).join(people, "person_id", "semi"), "disease, analysis_id, axis", "subtypes")
    return [Place(**row, is_external=job.manifest.is_external(row["model_id"])) for row in own.table.to_pylist()]


def _cases(job: Publication) -> Relation:
    """Every case's subtype, or their strata where the disease has those instead, with the fields of `Place`."""

    def view(name: str) -> Relation:
        return translate(job.db, job.warehouse, f"SELECT * FROM {name}", {}).relation()

    analyses = view("subtype_analysis")
    subtypes = job.db.sql(
        """SELECT person_id, landmark AS known_by, analysis_id, cases.model_id, cases.phecode, name AS disease, label,
          subtype AS "group", n_subtypes AS n_groups, 0 AS axis, probability, if(cases.flagged, reason, NULL) AS caution
        FROM {cases} JOIN {analyses} USING (analysis_id)""",
        cases=view("subtype_assignment"),
        analyses=analyses,
    )
    if not job.warehouse.has(STRATUM_ASSIGNMENT):
        return subtypes
    return job.db.sql(
        """WITH strata AS (
          SELECT person_id, landmark AS known_by, analysis_id, cases.model_id, cases.phecode, name AS disease, label,
            stratum AS "group", n_groups, axis, caution, low_end, high_end
          FROM {cases} JOIN {analyses} USING (analysis_id) JOIN {axes} USING (analysis_id, axis)
          JOIN (SELECT analysis_id, axis, max(stratum) AS n_groups FROM {profiles} GROUP BY ALL)
            USING (analysis_id, axis)
        )
        FROM strata UNION ALL BY NAME FROM {subtypes} WHERE analysis_id NOT IN (SELECT analysis_id FROM {axes})""",
        cases=view("stratum_assignment"),
        axes=view("stratum_axis"),
        profiles=view("stratum_profile"),
        analyses=analyses,
        subtypes=subtypes,
    )
