import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from phevec.jobs.cli.manual_pages import pages

ROOT = Path(__file__).parents[1]
FOLDERS = ("etl", "modeling", "analytics", "sql", "jobs", "conf")


def test_the_wheel_holds_every_source_file_under_one_name(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--directory", tmp_path, "--target"]
    subprocess.run([*build, "sdist"], cwd=ROOT, check=True, capture_output=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    subprocess.run([*build, "wheel"], cwd=next((tmp_path / "unpacked").iterdir()), check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    sources = {
        f"phevec/{file.relative_to(ROOT)}"
        for folder in FOLDERS
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert sources < packed
    assert {name.split("/")[0] for name in packed} == {"phevec"}


def test_the_reference_pages_match_the_declarations():
    assert {name: (ROOT / "docs" / name).read_text() for name in pages()} == pages(), "run `make docs`"
