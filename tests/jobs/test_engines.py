"""A build is snapshotted whole or in parts, and encoded in process or on Spark. Each way must give the same."""

import numpy as np
import pandas as pd
import pytest

import phevec
from phevec.jobs.context import Context
from phevec.modeling.serving import vectors
from phevec.modeling.training import snapshot_files
from phevec.modeling.training.fitting import train_baseline
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.tables.build import CODE_EVENT
from tests.published import published


def people_of(snapshot, split):
    """Each person's events, traits and follow-up, in the snapshot's order."""
    found = {}
    for batch in snapshot.histories(split):
        for row, person_id in enumerate(batch.person_id.tolist()):
            one = batch.take(np.array([row]))
            events = one.day.tolist(), one.names.take(one.token).to_pylist(), one.birth_day.tolist()
            periods = [
                (start, end)
                for start, end in zip(*one.follow_up.start, *one.follow_up.end, strict=True)
                if start <= end
            ]
            ends = one.follow_up.death_day, one.follow_up.diagnoses_end, one.follow_up.deaths_end
            found[person_id] = events, periods, [values[0] for values in (*ends, *one.traits.values())]
    return found


def test_a_snapshot_in_many_parts_has_the_chosen_people_whole_and_in_order_of_hash(new_site, monkeypatch):
    monkeypatch.setattr(snapshot_files, "PEOPLE_PER_GROUP", 20)
    with Context(new_site()).publishing("train") as job:
        people = job.db.sql("FROM {person} WHERE person_id % 3 > 0")
        whole, parted = Snapshot(job.scratch_folder()), Snapshot(job.scratch_folder())
        whole.write(job, people)
        share = len(job.db.read(CODE_EVENT)) // 5
        monkeypatch.setattr(snapshot_files, "_EVENTS_PER_PART", share)
        monkeypatch.setattr("phevec.warehouse.history_batches._EVENTS_PER_BATCH", share // 3)
        parted.write(job, people)
        assert "spark" not in vars(job)
        assert len(parted.location.parquet_files()) >= 5 * len(whole.location.parquet_files())
        query = """SELECT person_id, n_events, coalesce(n_periods, 0) FROM {people}
            JOIN (SELECT person_id, count(*) AS n_events FROM {code_event} GROUP BY ALL) USING (person_id)
            LEFT JOIN (SELECT person_id, count(*) AS n_periods FROM {observation_period} GROUP BY ALL) USING (person_id)
            WHERE split = {split} ORDER BY xxhash64(person_id)"""
        for split in ("train", "validation", "test"):
            found = people_of(parted, split)
            assert list(found.items()) == list(people_of(whole, split).items())
            sizes = [(person_id, len(events[0]), len(periods)) for person_id, (events, periods, _) in found.items()]
            assert sizes == job.db.sql(query, people=people, split=split).fetchall()
        assert max(map(len, parted.histories("train"))) == 20


def test_a_corpus_is_fitted_once_and_knows_its_share_of_unknown_events(new_site):
    with Context(new_site()).publishing("train") as job:
        (snapshot := Snapshot(job.scratch_folder())).write(job)
        batches = list(snapshot.histories("train"))
        for kind in ("codes", "phecodes", "lineage"):
            corpus = snapshot.corpus(kind, 200)
            unknown = sum(corpus.vocabulary.unknown_events(batch).sum() for batch in batches)
            assert corpus.unknown_share == unknown / sum(len(batch.token) for batch in batches) > 0
            assert snapshot.corpus(kind, 200) is corpus


def test_a_baseline_needs_neither_a_snapshot_nor_java_and_is_the_model_that_train_gives(new_site):
    context = Context(new_site())
    with context.publishing("evaluate") as job:
        baseline = train_baseline(job, context.site, context.registry, "counts")
        assert "spark" not in vars(job)
    trained = phevec.train(context.site, "counts").model
    assert baseline.version != trained.version
    assert context.registry.load(baseline).to_files() == context.registry.load(trained).to_files()


@pytest.mark.parametrize("method", ["svd", "counts"])
def test_both_engines_write_the_same_vectors_and_history_hashes(new_served_site, monkeypatch, method):
    site = new_served_site()
    if method != "svd":
        phevec.train(site, method)

    def tables(settings):
        return [published(site, name) for name in phevec.embed(phevec.load_site(site, settings), method).rows]

    monkeypatch.setattr(vectors, "MAX_EVENTS_IN_PROCESS", 0)
    with monkeypatch.context() as patch:
        patch.setattr("phevec.warehouse.history_batches._EVENTS_PER_PASS", 20_000)
        patch.setattr(Context, "spark", lambda _: pytest.fail("Spark was used on one machine"))
        in_process = tables({})
    monkeypatch.setattr(vectors, "files_in_process", lambda *_: pytest.fail("The Spark that was named was not used"))
    monkeypatch.setattr("phevec.modeling.serving.scoring.spread", lambda histories: histories.repartition(2))
    for ours, on_spark in zip(in_process, tables({"spark.master": "local[2]"}), strict=True):
        pd.testing.assert_frame_equal(ours, on_spark, check_exact=True)
