"""Have the installed phevec write a tiny site, for later releases to open: `python write_site.py ARCHIVE.tar.xz`.

Run it once for each released format, with that release. It uses only what the manual shows.
"""

import shutil
import sys
import tarfile
from pathlib import Path
from unittest import mock

import mlflow
import numpy as np
from scipy import sparse

import phevec
from phevec.jobs.cli import main

FOLDER = Path("/tmp/phevec-release")
"""MLflow's store and attach.sql record it. The tests open the site somewhere else."""

BERT = {"layers": 2, "width": 8, "heads": 2, "feed_forward": 8, "batch_codes": 400, "steps": 20}
YEARS = {
    "vae": {"weeks_per_bin": 104, "hidden": [16], "steps": 20},
    "transformer": {"layers": 1, "heads": 2, "feed_forward": 16, "steps": 20},
}
METHODS = {
    "svd": {"components": 8},
    "three-stage": YEARS | {"siamese": {"hidden": 16, "next_year_hidden": [8], "steps": 20}},
    "year-transformer": YEARS,
    "timeline": {"width": 8, "dimension": 6, "layers": 1, "steps": 20},
    "behrt": BERT,
    "med-bert": BERT,
    "ehr-bert": BERT,
    "deep-patient": {"units": 8, "steps": 20},
    "lda": {"topics": [3, 5], "iterations": 10, "steps": 2},
    "doc2vec": {"dimension": 8, "epochs": 2, "inference_epochs": [2, 4]},
    "nmf": {"components": 5, "steps": 4},
    "indicators": {},
    "counts": {},
    "demographics": {},
}
SETTINGS = {
    "preset": "demo",
    "method": "svd",
    "spark.small_data": True,
    "evaluate.min_train_cases": 5,
    "evaluate.min_test_cases": 5,
    "evaluate.resamples": 50,
    "evaluate.few_labels": [],
    "subtypes.min_cases": 20,
    "subtypes.resamples": 5,
    "subtypes.count": 2,
    "methods": METHODS,
}
HISTORIES = """
    SELECT person_id, birth_date, sex, race, ethnicity, deprivation, event.dates, event.codes
    FROM person JOIN (
        SELECT person_id, collect_list(struct(event_date AS dates, vocabulary_id || ':' || code AS codes)) AS event
        FROM code_event GROUP BY person_id
    ) USING (person_id)
    WHERE person_id BETWEEN 101 AND 130 ORDER BY person_id
"""


def write_vectors(site):
    """Thirty people's histories, and the vector that each model gives them."""
    people = phevec.sql(site, HISTORIES).toPandas()
    people.to_parquet(FOLDER / "histories.parquet")
    mlflow.set_tracking_uri(f"sqlite:///{site.parent}/mlflow/mlflow.db")
    vectors = {method: mlflow.pyfunc.load_model(f"models:/{method}/1").predict(people) for method in METHODS}
    np.savez(FOLDER / "vectors.npz", **{name: sparse.csr_array(found).toarray() for name, found in vectors.items()})


def write(archive):
    home, partner = FOLDER / "site", FOLDER / "partner"
    site = phevec.init(home, cdm=phevec.synth(home / "cdm", persons=1500), overrides=SETTINGS)
    with mock.patch("socket.gethostname", return_value="localhost"):
        assert main(["build", "-c", str(site)]) == 0
    for method in METHODS:
        phevec.train(site, method)
    for method in ("svd", "timeline", "counts"):
        phevec.embed(site, method)
    write_vectors(site)
    phevec.train(phevec.load_site(site, {"methods.svd.components": 6}))
    phevec.cohort(site, 1, template="phecode_cases", parameters={"phecode": "250.2"}, name="Type 2 diabetes")
    phevec.cohort(site, 2, template="matched_controls", parameters={"cohort": "1"})
    phevec.evaluate(site, "onset")
    phevec.evaluate(site, "outcomes")
    phevec.evaluate(phevec.load_site(site, {"evaluate.phecodes": ["250.2", "401.1"]}), "phenotyping")
    phevec.predict(site, "outcomes", targets=["any-hypertension"])
    phevec.predict(site, "phenotyping-hidden", targets=["250.2"])
    phevec.subtypes(site, ["401.1"])
    phevec.forget(site, [7])
    phevec.prune(site, keep_days=0)
    phevec.export(site, FOLDER / "kit.zip")
    other = phevec.init(partner, cdm=phevec.synth(partner / "cdm", persons=1500, seed=1), overrides=SETTINGS)
    phevec.validate(other, FOLDER / "kit.zip", out=FOLDER / "results")
    shutil.rmtree(partner)
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        for child in sorted(FOLDER.iterdir()):
            packed.add(child, child.name, filter=lambda member: member.replace(uname="", gname="", deep=False))
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    write(sys.argv[1])
