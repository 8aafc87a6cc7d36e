"""Whenever a job dies, readers see the last good state, and the next run needs no help."""

import itertools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import phevec
from phevec.jobs.cli import main
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.publish import Publication, publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES
from tests import cdm_edits, kill_at
from tests.published import reader_state

KILLS = int(os.environ.get("PHEVEC_TEST_KILLS", 1))
"""Real kills of each job. Most cost a start of Java, so the other writes are tried on copies of the folder."""
COPIES = 10
QUICK_JVM = ["--set", "spark.small_data=true"]


def change_the_cdm(site):
    cdm_edits.remove_people(site.parent / "cdm", range(1, 20))


def rebuild(site):
    change_the_cdm(site)
    phevec.build(site)


def promote_another(site):
    phevec.train(site)
    phevec.promote(site, force=True)


JOBS = {
    "refresh": (change_the_cdm, []),
    "train": (rebuild, []),
    "forget": (None, [str(cdm_edits.PLANTED_ID)]),
    "promote": (phevec.train, ["--force"]),
    "prune": (rebuild, ["--keep-days", "0"]),
    "embed": (rebuild, []),
    "build": (change_the_cdm, []),
    "rollback": (promote_another, []),
    "cohort": (None, ["1", "SELECT person_id, birth_date AS cohort_start_date FROM person"]),
    "evaluate": (None, ["onset"]),
    "subtypes": (None, ["401.1"]),
    "predict": (phevec.evaluate, ["onset"]),
}


def run_until(point, *arguments):
    command = [sys.executable, kill_at.__file__, str(point), *arguments, *QUICK_JVM]
    return subprocess.run(command, start_new_session=True, capture_output=True, text=True, check=False)


def count_points(monkeypatch, *arguments):
    points = itertools.count()
    with monkeypatch.context() as patch:
        kill_at.watch(patch.setattr, lambda: next(points))
        assert main(list(map(str, arguments))) == 0
    return next(points)


def spread_over(points, count):
    """The middles of `count` equal stretches."""
    return sorted({points[int((stretch + 0.5) * len(points) / count)] for stretch in range(count)})


def rehearse(monkeypatch, site, arguments):
    """Run a job, and link a copy of the site at each write: all that a kill there would leave."""
    wrecks = []

    def keep():
        folder = site.parent.with_name(f"wreck-{len(wrecks) + 1}") / "warehouse"
        ignore = shutil.ignore_patterns("_temporary", "lock")
        wrecks.append(shutil.copytree(site.parent / "warehouse", folder, copy_function=os.link, ignore=ignore).parent)

    with monkeypatch.context() as patch:
        kill_at.watch(patch.setattr, keep)
        assert main([*arguments, "-c", str(site)]) == 0
    return [wreck / "site.toml" for wreck in wrecks]


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_a_job_killed_at_any_write_loses_nothing(spark, new_served_site, tmp_path, monkeypatch, job):
    prepare, arguments = JOBS[job]
    site = new_served_site()
    if prepare:
        prepare(site)
    untouched = shutil.copytree(site.parent, tmp_path / "untouched")
    rehearsal = shutil.copytree(site.parent, tmp_path / "rehearsal") / "site.toml"
    wrecks = rehearse(monkeypatch, rehearsal, [job, *arguments])
    before, after = reader_state(site), reader_state(rehearsal)

    # The last few writes only keep the job log.
    points = list(range(3, len(wrecks) - 3))
    committing = [point for point in points if (wrecks[point - 1].parent / "warehouse/journal/committing").exists()]
    for point in {*spread_over(points, COPIES // 2), *spread_over(committing or points, COPIES)}:
        wreck = wrecks[point - 1]
        assert reader_state(wreck) in (before, after), f"point {point}"
        with publication(Warehouse(wreck.parent / "warehouse"), "next", lambda: spark, lambda: None) as recovered:
            assert not any(map(recovered.warehouse.unpublished_commits, TABLES)), f"point {point}"
        assert reader_state(wreck) in (before, after), f"point {point}"

    # Each run starts from the wreck of the one before.
    for point in [*spread_over(points, KILLS // 2), *spread_over(committing or points, KILLS - KILLS // 2)]:
        done = run_until(point, job, *arguments, "-c", site)
        if done.returncode == 0:
            # Earlier runs left so little to do that this one finished. Start afresh to reach the point.
            assert reader_state(site) == after
            site = shutil.copytree(untouched, tmp_path / f"point-{point}") / "site.toml"
            done = run_until(point, job, *arguments, "-c", site)
        assert done.returncode == -signal.SIGKILL, f"point {point}: {done.stderr}"
        assert reader_state(site) in (before, after), f"point {point}"
        assert phevec.status(site).last_failure.outcome == "killed"
    assert main([job, *arguments, "-c", str(site)]) == 0
    assert reader_state(site) == after


@pytest.mark.slow
def test_a_killed_push_leaves_the_database_whole(new_served_site, postgres, monkeypatch):
    postgres.run("CREATE SCHEMA killed")
    monkeypatch.setenv("PHEVEC_RESULTS_PASSWORD", postgres.password)
    site = new_served_site()
    settings = (f"results.jdbc_url={postgres.url}", "results.jdbc_schema=killed", f"results.jdbc_user={postgres.user}")
    push = ["push", "--cohort", "1", "--embeddings", "-c", str(site), *(f"--set={setting}" for setting in settings)]

    def store(last_id):
        phevec.cohort(
            site, 1, f"SELECT person_id, birth_date AS cohort_start_date FROM person WHERE person_id <= {last_id}"
        )

    def rows():
        cohort = "SELECT count(*) FROM killed.phevec_cohort"
        return postgres.run(f"SELECT ({cohort}), count(*) FROM killed.phevec_person_embedding")

    store(50)
    assert main(push) == 0
    points, before = count_points(monkeypatch, *push), rows()
    store(80)
    after = before.replace("50|", "80|")
    assert after != before
    for point in spread_over(range(points // 2, points), KILLS):
        done = run_until(point, *push)
        assert done.returncode == -signal.SIGKILL, f"point {point}: {done.stderr}"
        assert rows() in (before, after), f"point {point}"
    assert main(push) == 0
    assert rows() == after


@pytest.mark.slow
def test_killed_training_resumes_and_ends_with_the_same_weights(new_served_site, monkeypatch):
    site = new_served_site()
    train = ["train", "med-bert", "-c", str(site), "--set=checkpoint_seconds=0", "--set=methods.med-bert.steps=12"]
    points = count_points(monkeypatch, *train)
    assert run_until(points // 2, *train).returncode == -signal.SIGKILL
    resumed = run_until(0, *train)
    assert "resuming an interrupted run after step" in resumed.stderr
    registry = Registry(phevec.load_site(site).mlflow)
    whole, halves = (registry.load(version).encoder.arrays() for version in registry.versions("med-bert"))
    for name, weights in whole.items():
        np.testing.assert_allclose(halves[name], weights, atol=1e-5)


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_loses_nothing(new_served_site, small_disk, monkeypatch, capsys):
    site = new_served_site(small_disk)
    change_the_cdm(site)
    before, ballast = reader_state(site), small_disk / "ballast"

    def fill(leave):
        with ballast.open("ab") as file:
            os.posix_fallocate(file.fileno(), file.tell(), max(shutil.disk_usage(small_disk).free - leave, 1))

    def fails():
        assert main(["refresh", "-c", str(site)]) == 1
        message = capsys.readouterr().err
        assert "the disk is full" in message or "No space left" in message
        ballast.unlink()
        assert reader_state(site) == before

    fill(leave=200_000)
    fails()
    # Then with room for staging, and for only the first few commits.
    with monkeypatch.context() as patch:
        stage_results = Publication._stage_results
        patch.setattr(Publication, "_stage_results", lambda *arguments: (stage_results(*arguments), fill(40_000)))
        fails()
    assert main(["refresh", "-c", str(site)]) == 0
    assert reader_state(site)["person"] != before["person"]
