from functools import partial
from types import SimpleNamespace

import pyarrow as pa

from phevec.analytics.evaluation.studies.labels import StudyLabels, study_labels
from phevec.warehouse.database import connect


def test_an_evaluation_of_similarity_is_no_study_and_has_no_labels():
    row = {"analysis_id": "1", "model_id": "svd/1", "method": "svd", "is_baseline": False, "settings": "{}"}
    results = pa.Table.from_pylist([row | {"task": task} for task in ("onset", "similarity")])
    with connect(None) as db:
        stored = SimpleNamespace(sql=partial(db.sql, evaluation_result=results))
        job = SimpleNamespace(db=stored, warehouse=SimpleNamespace(has=lambda _: True))
        assert study_labels(job, None, None) == StudyLabels()
