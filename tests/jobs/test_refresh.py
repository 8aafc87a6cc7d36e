import random
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import phevec
from phevec.errors import ValidationFailed
from phevec.jobs.cli import main
from phevec.modeling.serving.registry import CHAMPION, Registry
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location
from phevec.warehouse.store import Warehouse
from tests import cdm_edits
from tests.published import manifest, published, reader_state

CONDITIONS = "condition_occurrence"


def change_at_random(site, seed):
    """Apply each kind of change to three people, and return who should be encoded again."""
    cdm, draw = site.parent / "cdm", random.Random(seed)
    rows = cdm_edits.read(cdm, CONDITIONS)
    conditions = rows.to_pylist()
    last = {row["person_id"]: row for row in conditions if row["person_id"] != cdm_edits.PLANTED_ID}
    several = pd.Series([row["person_id"] for row in conditions]).value_counts().loc[lambda n: n > 20].index
    late, corrected, deleted, reborn, removed = np.reshape(draw.sample(sorted(several), 15), (5, 3)).tolist()
    for person in corrected:
        last[person] |= {"condition_source_value": "ICD10CM:A22.0", "condition_source_concept_id": 0}
    days = {(person, last[person]["condition_start_date"]) for person in deleted}
    conditions = [row for row in conditions if (row["person_id"], row["condition_start_date"]) not in days]
    cdm_edits.write(cdm, CONDITIONS, pa.Table.from_pylist(draw.sample(conditions, len(conditions)), rows.schema))
    additions = [cdm_edits.condition(person, last[person]["condition_start_date"], "ICD10CM:A22.2") for person in late]
    cdm_edits.append(cdm, CONDITIONS, [*additions, cdm_edits.condition(-5, date(2020, 1, 1), "ICD10CM:I10")])
    people = cdm_edits.read(cdm, "person")
    born = [row | {"year_of_birth": row["year_of_birth"] - (row["person_id"] in reborn)} for row in people.to_pylist()]
    cdm_edits.write(cdm, "person", pa.Table.from_pylist(born, people.schema))
    cdm_edits.append(cdm, "person", [{"person_id": -5, "year_of_birth": 1980}])
    cdm_edits.remove_people(cdm, removed)
    return {*late, *corrected, *deleted, *reborn, -5}


@pytest.mark.parametrize(
    ("seed", "method", "way"),
    [
        (0, "svd", "at once"),
        pytest.param(1, "counts", "on Spark", marks=pytest.mark.slow),
        pytest.param(2, "ehr-bert", "after a build", marks=pytest.mark.slow),
    ],
)
def test_a_refresh_equals_a_full_rebuild_and_encodes_only_who_changed(new_served_site, monkeypatch, seed, method, way):
    site = new_served_site()
    if method != "svd":
        phevec.train(phevec.load_site(site, {"methods.ehr-bert.steps": 5}), method)
        phevec.embed(site, method)
    changed = change_at_random(site, seed)
    if way == "after a build":
        # The published build is then no longer the one that the vectors saw.
        phevec.build(site)
    monkeypatch.setattr("phevec.modeling.serving.vectors.MAX_EVENTS_IN_PROCESS", 0)
    refreshed = phevec.refresh(phevec.load_site(site, {"spark.master": "local[2]"} if way == "on Spark" else {}))
    assert {model.model_id: model.n_encoded for model in refreshed.models} == {
        "svd/1": len(changed),
        f"{method}/1": len(changed),
    }
    assert all(model.drift < 0.2 for model in refreshed.models)
    assert "current" in str(phevec.status(site))

    vector, kind = ("features", "feature") if method == "counts" else ("embedding", "embedding")
    incremental = {name: published(site, name, f"{method}/1") for name in (f"person_{kind}", f"person_year_{kind}")}
    phevec.embed(site, method)
    for name, rows in incremental.items():
        full = published(site, name, f"{method}/1")
        pd.testing.assert_frame_equal(rows.drop(columns=vector), full.drop(columns=vector), atol=1e-4)
        if method == "counts":
            assert rows[vector].tolist() == full[vector].tolist()
        else:
            np.testing.assert_allclose(np.stack(rows[vector]), np.stack(full[vector]), atol=1e-4)
    assert set(incremental[f"person_{kind}"]["person_id"]) == set(published(site, "code_event")["person_id"])


def refuse_spark(monkeypatch):
    monkeypatch.setattr("phevec.jobs.context.Context.spark", lambda _: pytest.fail("Spark was started"))


def test_a_refresh_with_nothing_to_do_starts_no_spark_and_any_change_ends_that(new_served_site, monkeypatch):
    site = new_served_site()
    (first,) = phevec.refresh(site).models
    before, build = reader_state(site), manifest(site).build.build_id
    refuse_spark(monkeypatch)
    again = phevec.refresh(site)
    assert again.built is None
    assert (again.models[0].n_people, again.models[0].drift) == (first.n_people, pytest.approx(first.drift))
    assert (reader_state(site), manifest(site).build.build_id) == (before, build)
    with pytest.raises(ValidationFailed, match="max_drift"):
        phevec.refresh(phevec.load_site(site, {"refresh.max_drift": 1e-9}))

    def rebuilds(site, **options):
        with pytest.raises(pytest.fail.Exception, match="Spark was started"):
            phevec.refresh(site, **options)

    rebuilds(site, as_of=date(2020, 1, 1))
    rebuilds(phevec.load_site(site, {"cdm.drugs": True}))
    rebuilds(phevec.load_site(site, {"min_cell_size": 20}))
    Forgotten().including([7]).write(Location.plain(site.parent / "forgotten.json"))
    rebuilds(site)
    (site.parent / "forgotten.json").unlink()
    assert phevec.refresh(site).built is None
    cdm_edits.remove_people(site.parent / "cdm", [7])
    rebuilds(site)


def test_a_refresh_of_an_unchanged_build_serves_a_new_champion_and_puts_an_edited_table_right(new_served_site):
    site = new_served_site()
    phevec.build(site)
    Registry(phevec.load_site(site).mlflow).set_alias(phevec.train(site).model, CHAMPION)
    refreshed = phevec.refresh(site)
    assert refreshed.built is None
    assert manifest(site).served_model == "svd/2"
    assert refreshed.models[0].n_encoded == len(published(site, "person_embedding", "svd/2")) > 1000
    warehouse = Warehouse(site.parent / "warehouse")
    assert warehouse.was_built_from(warehouse.manifest.inputs)
    DeltaTable(warehouse.folder("person").path).delete("person_id = 7")
    assert not warehouse.was_built_from(warehouse.manifest.inputs)


def test_codes_that_the_model_never_saw_stop_the_refresh(new_served_site, capsys):
    site = new_served_site()
    before, build = reader_state(site), manifest(site).build.build_id
    rows = cdm_edits.read(site.parent / "cdm", CONDITIONS)
    recoded = rows.to_pandas().assign(condition_source_value="ICD10CM:A22.0", condition_source_concept_id=0)
    cdm_edits.write(site.parent / "cdm", CONDITIONS, pa.Table.from_pandas(recoded, rows.schema))
    assert main(["refresh", "-c", str(site), "--set", "checks.max_loss=1", "--set", "refresh.max_drift=0.2"]) == 3
    message = capsys.readouterr().err
    assert "refresh.max_unknown_increase" in message
    assert "refresh.max_drift" in message
    assert (reader_state(site), manifest(site).build.build_id) == (before, build)
    assert "refresh.max_drift" in phevec.status(site).last_failure.message
