"""Cohorts' vectors at entry, in the three tables of FeatureExtraction. conf/phevec_covariates.R reads them."""

from collections.abc import Sequence

import pyarrow as pa

from phevec.errors import NotReady
from phevec.etl.results.deliveries import Delivery, dimension_of, require_cohorts, view
from phevec.warehouse.database import Database
from phevec.warehouse.store import Warehouse

_ANALYSIS_IDS = 1000
"""FeatureExtraction ends a covariate's id with the three digits of its analysis."""


def covariate_rows(db: Database, warehouse: Warehouse, ids: Sequence[int], analysis_id: int) -> list[Delivery]:
    """An entry is named by its subject and first day: PatientLevelPrediction numbers its rows anew in each study."""
    require_cohorts(db, warehouse, ids)
    if waiting := sorted({*ids} & {*warehouse.manifest.cohorts_without_vectors}):
        raise NotReady(f"Cohort {waiting[0]} has no vectors at entry yet. Run `phevec refresh` or `phevec embed`.")
    vectors = db.sql(
        "FROM {every} WHERE list_contains({ids}, cohort_definition_id)",
        every=view(db, warehouse, "entry_embedding"),
        ids=ids,
    )
    found = {number for (number,) in vectors.select("cohort_definition_id").distinct().fetchall()}
    if missing := sorted({*ids} - found):
        raise NotReady(
            f"No entry of cohort {missing[0]} has a vector. It needs a served model that is dense and current (see "
            "`phevec status`), and members of whom something was known by their entry."
        )
    # An entry with no vector gets covariate 0, so that a reader can tell it from one that was never pushed.
    values = db.sql(
        """SELECT cohort_definition_id, person_id AS subject_id, index_date AS cohort_start_date,
          generate_subscripts(embedding, 1) * {step} + {analysis} AS covariate_id, unnest(embedding) AS covariate_value
        FROM {vectors}
        UNION ALL
        SELECT cohort_definition_id, subject_id, cohort_start_date, {analysis}, 1::FLOAT FROM {cohort}
        ANTI JOIN (SELECT cohort_definition_id, person_id AS subject_id, index_date AS cohort_start_date FROM {vectors})
          USING (cohort_definition_id, subject_id, cohort_start_date)
        WHERE list_contains({ids}, cohort_definition_id)""",
        vectors=vectors,
        ids=ids,
        step=_ANALYSIS_IDS,
        analysis=analysis_id,
    )
    model = warehouse.manifest.served_model
    names = ["nothing known by the index date", *(f"dimension {n + 1}" for n in range(dimension_of(vectors) or 0))]
    each_cohort = {"cohorts": pa.table({"cohort_definition_id": pa.array(ids, pa.int32())}), "analysis": analysis_id}
    covariate_ref = db.sql(
        """SELECT cohort_definition_id, number * {step} + {analysis} AS covariate_id, covariate_name,
          {analysis}::INTEGER AS analysis_id, 0::INTEGER AS concept_id
        FROM {cohorts}, {names}""",
        names=pa.table({"number": range(len(names)), "covariate_name": [f"phevec {model}: {name}" for name in names]}),
        step=_ANALYSIS_IDS,
        **each_cohort,
    )
    analysis_ref = db.sql(
        """SELECT cohort_definition_id, {analysis}::INTEGER AS analysis_id, 'PhevecEmbedding' AS analysis_name,
          'All' AS domain_id, NULL::INTEGER AS start_day, 0::INTEGER AS end_day, 'N' AS is_binary,
          'Y' AS missing_means_zero, model_id, run_id, {build} AS build_id
        FROM {cohorts}, {model} WHERE model_id = {served}""",
        served=model,
        build=warehouse.build.build_id,
        **each_cohort,
    )
    tables = {"covariate": values, "covariate_ref": covariate_ref, "analysis_ref": analysis_ref}
    return [Delivery(f"phevec_{name}", rows, ids) for name, rows in tables.items()]
