import shutil

import pytest

import phevec

PERSONS = 1500


@pytest.fixture(scope="session")
def synthetic_cdm(tmp_path_factory):
    return phevec.synth(tmp_path_factory.mktemp("synthetic") / "cdm", persons=PERSONS)


@pytest.fixture(scope="session")
def new_site(spark, synthetic_cdm, tmp_path_factory):
    """Returns a function that gives the file of a fresh site, already built. The build itself runs once."""
    original = phevec.init(tmp_path_factory.mktemp("built"), cdm=synthetic_cdm, overrides={"preset": "demo"})
    phevec.build(original)

    def copy():
        folder = tmp_path_factory.mktemp("site")
        shutil.copytree(original.parent, folder, dirs_exist_ok=True)
        return folder / "site.toml"

    return copy
