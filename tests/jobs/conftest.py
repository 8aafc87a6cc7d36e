import shutil

import pytest

import phevec
from tests import cdm_edits

PERSONS = 1500
FEW_CASES = {"evaluate.min_train_cases": 5, "evaluate.min_test_cases": 5}


@pytest.fixture(scope="session")
def synthetic_cdm(tmp_path_factory):
    return phevec.synth(tmp_path_factory.mktemp("synthetic") / "cdm", persons=PERSONS)


@pytest.fixture(scope="session")
def new_site(spark, synthetic_cdm, tmp_path_factory):
    """Returns a function that gives the file of a fresh site, already built. The build itself runs once."""
    settings = {"method": "three-stage", "preset": "demo"}
    original = phevec.init(tmp_path_factory.mktemp("built"), cdm=synthetic_cdm, overrides=settings)
    phevec.build(original)

    def copy():
        folder = tmp_path_factory.mktemp("site")
        shutil.copytree(original.parent, folder, dirs_exist_ok=True)
        return folder / "site.toml"

    return copy


@pytest.fixture(scope="session")
def new_served_site(spark, tmp_path_factory):
    """As `new_site`, but each has its own CDM in `cdm/`, with a planted person, and serves the model svd/1."""
    folder = tmp_path_factory.mktemp("served")
    cdm_edits.plant(phevec.synth(folder / "cdm", persons=PERSONS))
    original = phevec.init(folder, cdm=folder / "cdm", overrides={"preset": "demo", "method": "svd", **FEW_CASES})
    for job in (phevec.build, phevec.train, phevec.embed):
        job(original)

    def copy(target=None):
        target = target or tmp_path_factory.mktemp("site")
        shutil.copytree(folder, target, dirs_exist_ok=True)
        return target / "site.toml"

    return copy
