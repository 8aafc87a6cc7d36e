import shutil
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from phevec.errors import InputError, SettingsError
from phevec.etl.synth import MAX_PERSONS, chunks, write_cdm
from phevec.etl.synth.folder import FOLDERS, STAGING_PREFIX
from phevec.etl.synth.schemas import ON_REQUEST
from phevec.jobs.synth import synth


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("original"), persons=20)


@pytest.fixture
def earlier(original, tmp_path):
    return shutil.copytree(original, tmp_path / "cdm")


def test_the_files_depend_on_the_seed_and_not_on_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 30)
    for name, seed, workers in [("one", 1, 1), ("three", 1, 3), ("other", 2, 1)]:
        write_cdm(tmp_path / name, persons=100, seed=seed, workers=workers)
    one, three, other = (contents(tmp_path / name) for name in ("one", "three", "other"))
    assert one == three
    assert one[Path("person/part-00003.parquet")] != other[Path("person/part-00003.parquet")]
    assert one[Path("concept/part-00000.parquet")] == other[Path("concept/part-00000.parquet")]
    people = pq.read_table(tmp_path / "one" / "person").to_pandas()
    assert people.person_id.tolist() == list(range(1, 101))
    assert people.year_of_birth[:30].tolist() != people.year_of_birth[30:60].tolist()


@pytest.mark.parametrize("seed", range(4))
def test_one_person_is_enough(tmp_path, seed):
    folder = synth(str(tmp_path / "new" / "cdm"), persons=1, seed=seed)
    assert pq.read_table(folder / "person").num_rows == 1
    assert sorted(entry.name for entry in folder.iterdir()) == sorted(set(FOLDERS) - set(ON_REQUEST))


def test_a_site_can_have_icd10_alone(tmp_path):
    write_cdm(tmp_path, persons=50, icd10_from=date(2000, 1, 1))
    codes = pq.read_table(tmp_path / "condition_occurrence")["condition_source_value"].to_pylist()
    assert codes
    assert all(code[0].isalpha() for code in codes)


@pytest.mark.parametrize(
    ("name", "value"),
    [*(("persons", n) for n in (0, -5, 2.5, "100", True, MAX_PERSONS + 1)), ("seed", -1), ("seed", None)],
)
def test_a_bad_size_or_seed_is_refused_before_anything_is_written(tmp_path, name, value):
    with pytest.raises(SettingsError, match=f"{name} must be a whole number"):
        synth(tmp_path / "cdm", **{"persons": 10, name: value})
    assert not (tmp_path / "cdm").exists()


def test_an_earlier_synthetic_cdm_is_replaced_whole(earlier, original):
    shutil.copy(earlier / "person/part-00000.parquet", earlier / "person/part-00001.parquet")
    (earlier / f"{STAGING_PREFIX}killed").mkdir()
    synth(earlier, persons=20)
    assert contents(earlier) == contents(original)
    assert sorted(entry.name for entry in earlier.iterdir()) == sorted(set(FOLDERS) - set(ON_REQUEST))


@pytest.mark.parametrize("name", ["notes.txt", "person/notes.txt", "person/part-00000.parquet", "truth/truth.json"])
@pytest.mark.parametrize("parquet", [False, True])
def test_a_users_file_is_never_replaced(earlier, name, parquet):
    if parquet:
        pq.write_table(pa.table({"person_id": [1]}), earlier / name)
    else:
        (earlier / name).write_text("mine")
    before = contents(earlier)
    with pytest.raises(InputError, match=f"holds {name}"):
        synth(earlier, persons=5)
    assert contents(earlier) == before


def test_a_path_that_cannot_be_a_folder_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        synth(tmp_path / "file", persons=5)
    with pytest.raises(InputError, match="Cannot write"):
        synth(tmp_path / "file" / "cdm", persons=5)


def test_a_run_that_fails_while_simulating_leaves_the_earlier_cdm(earlier, original, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("phevec.etl.synth.folder.simulate_chunk", full_disk)
    with pytest.raises(InputError, match="No space left"):
        synth(earlier, persons=5)
    assert contents(earlier) == contents(original)


def test_at_no_moment_does_a_partial_cdm_have_a_person_table(earlier, original, monkeypatch):
    states = []
    rename = Path.rename

    def watched(source, target):
        rename(source, target)
        states.append({path: data for path, data in contents(earlier).items() if path.parts[0] in FOLDERS})

    monkeypatch.setattr(Path, "rename", watched)
    synth(earlier, persons=5)

    def tables(state):
        return {path: data for path, data in state.items() if path.parts[0] != "truth"}

    readable = [tables(state) for state in states if Path("person/part-00000.parquet") in state]
    assert 0 < len(readable) < len(states)
    assert all(state in (tables(contents(original)), tables(states[-1])) for state in readable)
