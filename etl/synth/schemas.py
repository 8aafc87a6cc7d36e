"""The columns of CDM 5.4, in the specification's order, and a table built from those that the simulation fills."""

from typing import Any

import numpy as np
import pyarrow as pa

# Every Parquet file carries this, which is how a later run knows that it may replace the file.
MARK = {b"phevec.synthetic": b"1"}

COLUMNS = {
    "person": """person_id gender_concept_id year_of_birth month_of_birth day_of_birth birth_datetime race_concept_id
        ethnicity_concept_id location_id provider_id care_site_id person_source_value gender_source_value
        gender_source_concept_id race_source_value race_source_concept_id ethnicity_source_value
        ethnicity_source_concept_id""",
    "observation_period": """observation_period_id person_id observation_period_start_date observation_period_end_date
        period_type_concept_id""",
    "visit_occurrence": """visit_occurrence_id person_id visit_concept_id visit_start_date visit_start_datetime
        visit_end_date visit_end_datetime visit_type_concept_id provider_id care_site_id visit_source_value
        visit_source_concept_id admitted_from_concept_id admitted_from_source_value discharged_to_concept_id
        discharged_to_source_value preceding_visit_occurrence_id""",
    "condition_occurrence": """condition_occurrence_id person_id condition_concept_id condition_start_date
        condition_start_datetime condition_end_date condition_end_datetime condition_type_concept_id
        condition_status_concept_id stop_reason provider_id visit_occurrence_id visit_detail_id condition_source_value
        condition_source_concept_id condition_status_source_value""",
    "procedure_occurrence": """procedure_occurrence_id person_id procedure_concept_id procedure_date procedure_datetime
        procedure_end_date procedure_end_datetime procedure_type_concept_id modifier_concept_id quantity provider_id
        visit_occurrence_id visit_detail_id procedure_source_value procedure_source_concept_id modifier_source_value""",
    "observation": """observation_id person_id observation_concept_id observation_date observation_datetime
        observation_type_concept_id value_as_number value_as_string value_as_concept_id qualifier_concept_id
        unit_concept_id provider_id visit_occurrence_id visit_detail_id observation_source_value
        observation_source_concept_id unit_source_value qualifier_source_value value_source_value observation_event_id
        obs_event_field_concept_id""",
    "death": """person_id death_date death_datetime death_type_concept_id cause_concept_id cause_source_value
        cause_source_concept_id""",
    "care_site": """care_site_id care_site_name place_of_service_concept_id location_id care_site_source_value
        place_of_service_source_value""",
    "concept": """concept_id concept_name domain_id vocabulary_id concept_class_id standard_concept concept_code
        valid_start_date valid_end_date invalid_reason""",
    "cdm_source": """cdm_source_name cdm_source_abbreviation cdm_holder source_description
        source_documentation_reference cdm_etl_reference source_release_date cdm_release_date cdm_version
        cdm_version_concept_id vocabulary_version""",
    "deprivation": "person_id deprivation",
    "drug_exposure": """drug_exposure_id person_id drug_concept_id drug_exposure_start_date
        drug_exposure_start_datetime drug_exposure_end_date drug_exposure_end_datetime verbatim_end_date
        drug_type_concept_id stop_reason refills quantity days_supply sig route_concept_id lot_number provider_id
        visit_occurrence_id visit_detail_id drug_source_value drug_source_concept_id route_source_value
        dose_unit_source_value""",
    "measurement": """measurement_id person_id measurement_concept_id measurement_date measurement_datetime
        measurement_time measurement_type_concept_id operator_concept_id value_as_number value_as_concept_id
        unit_concept_id range_low range_high provider_id visit_occurrence_id visit_detail_id measurement_source_value
        measurement_source_concept_id unit_source_value unit_source_concept_id value_source_value measurement_event_id
        meas_event_field_concept_id""",
    "concept_ancestor": "ancestor_concept_id descendant_concept_id min_levels_of_separation max_levels_of_separation",
}
ON_REQUEST = ("drug_exposure", "measurement", "concept_ancestor")


def column_type(name: str) -> pa.DataType:
    """The CDM's names give the types away."""
    if name in ("domain_id", "vocabulary_id", "concept_class_id"):
        return pa.string()
    if name.endswith(("concept_id", "_of_birth", "_separation")) or name in ("quantity", "refills", "days_supply"):
        return pa.int32()
    if name.endswith("_id") or name == "deprivation":
        return pa.int64()
    if name.endswith("_date"):
        return pa.date32()
    if name.endswith("_datetime"):
        return pa.timestamp("us", "UTC")
    return pa.float64() if name in ("value_as_number", "range_low", "range_high") else pa.string()


SCHEMAS = {
    table: pa.schema([(name, column_type(name)) for name in columns.split()], MARK)
    for table, columns in COLUMNS.items()
}


def make_table(schema: pa.Schema, rows: int, **columns: Any) -> pa.Table:
    """A single value fills its column, dates are given as day numbers, and columns left out are null."""
    arrays = [_array(columns.pop(field.name, None), field.type, rows) for field in schema]
    assert not columns, f"not in the schema: {list(columns)}"
    return pa.Table.from_arrays(arrays, schema=schema)


def _array(values: Any, kind: pa.DataType, rows: int) -> pa.Array:
    if values is None:
        return pa.nulls(rows, kind)
    if np.isscalar(values):
        return pa.repeat(pa.scalar(values, kind), rows)
    if kind == pa.date32():
        values = np.asarray(values, np.int32)
    return pa.array(values, kind)
