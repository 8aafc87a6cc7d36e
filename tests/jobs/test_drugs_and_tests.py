"""A new site's drugs and tests reach the baselines, and leave the published methods as they were."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import phevec
from phevec.etl.synth.drugs_and_labs import TEST
from tests import cdm_edits
from tests.jobs.conftest import FEW_CASES
from tests.published import manifest, published

pytestmark = pytest.mark.slow

SETTINGS = {"method": "lda", "methods.lda": {"topics": [4], "steps": 5}, "evaluate.few_labels": [], **FEW_CASES}
ONLY_TESTED = range(10**6, 10**6 + 40)
VECTOR_TABLES = ("person_embedding", "person_year_embedding")


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    """With lda/1 from a build without drugs and tests, and then built as `init` has it."""
    folder = tmp_path_factory.mktemp("inputs")
    cdm = phevec.synth(folder / "cdm", persons=600, drugs_and_labs=True)
    cdm_edits.append(cdm, "person", [{"person_id": one, "year_of_birth": 1950} for one in ONLY_TESTED])
    result = {"measurement_concept_id": TEST, "value_as_number": 99.0, "measurement_date": date(2020, 1, 1)}
    cdm_edits.append(cdm, "measurement", [{"person_id": one, **result} for one in ONLY_TESTED])
    file = phevec.init(folder, cdm=cdm, overrides=SETTINGS)
    for job in (phevec.build, phevec.train, phevec.embed):
        job(phevec.load_site(file, {"cdm.drugs_and_tests": False}))
    (refreshed,) = phevec.refresh(file).models
    assert (refreshed.n_encoded, manifest(file).build.supplementary) == (0, ("DRUG", "LAB"))
    return file


def test_a_published_method_trains_and_encodes_as_if_they_were_not_built(site):
    phevec.embed(site, phevec.train(site).model.model_id)
    for table in VECTOR_TABLES:
        without, beside = (published(site, table, model).drop(columns="model_id") for model in ("lda/1", "lda/2"))
        np.testing.assert_allclose(np.stack(beside.pop("embedding")), np.stack(without.pop("embedding")), atol=1e-6)
        pd.testing.assert_frame_equal(beside, without)
    rows = pd.DataFrame({"person_id": [1, ONLY_TESTED[0]], "index_date": date(2030, 1, 1)})
    assert phevec.encode(site, rows)["embedding"].notna().tolist() == [True, False]


def test_it_is_compared_on_every_year_and_its_kit_counts_none_of_them_as_unknown(site, tmp_path):
    figures = phevec.evaluate(phevec.load_site(site, {"evaluate.phecodes": ["401.1"]}), "state").figures
    assert figures.query("method == 'lda' and name == 'auroc'")["value"].max() > 0.5
    kit = phevec.export(site, tmp_path / "kit.zip").kit
    result = phevec.validate(site, kit, out=tmp_path / "out", tasks=["onset"]).result
    people = published(site, "person_embedding", "lda/1")
    assert result.about.coverage == round(1 - people["n_unknown"].sum() / people["n_events"].sum(), 2)


def test_a_changed_number_is_encoded_again_only_by_a_model_that_reads_tests(site):
    phevec.embed(site, phevec.train(site, "indicators").model.model_id)
    features = published(site, "person_feature").set_index("person_id")["features"]
    assert [name for name, _ in features[ONLY_TESTED[0]]] == [f"LAB:{TEST}"]

    rows = cdm_edits.read(site.parent / "cdm", "measurement")
    changed = rows.to_pandas()
    changed.loc[changed["person_id"] == ONLY_TESTED[0], "value_as_number"] = 99.5
    cdm_edits.write(site.parent / "cdm", "measurement", pa.Table.from_pandas(changed, rows.schema))
    before = manifest(site).data
    assert {one.model_id: one.n_encoded for one in phevec.refresh(site).models} == {"lda/1": 0, "indicators/1": 1}
    assert manifest(site).data != before
