import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from phevec.jobs.cli.manual_pages import pages
from tests.installed import ROOT, install, wheel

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


@pytest.mark.slow
def test_a_git_url_installs_the_same_files_as_the_wheel_even_where_git_has_the_defaults_of_windows(tmp_path):
    """test_demo.py runs the demo from those files."""
    git = ["git", "--git-dir", tmp_path / "repository.git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in (["init"], ["add", "--all"], ["commit", "--message", "The checkout"]):
        subprocess.run([*git, "--work-tree", ROOT, *command], cwd=ROOT, check=True, capture_output=True)
    settings = tmp_path / "gitconfig"
    settings.write_text("[core]\nsymlinks = false\nautocrlf = true\n")
    from_git, from_wheel = tmp_path / "from git", tmp_path / "from wheel"
    environment = install(f"git+{git[2].as_uri()}", from_git, GIT_CONFIG_GLOBAL=str(settings))
    install(wheel(tmp_path), from_wheel)

    def contents(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.glob("phevec/**/*") if file.is_file()}

    assert contents(from_git) == contents(from_wheel)
    command = [from_git / "bin" / "phevec", "synth", "cdm", "--persons", "20"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)


def test_a_checkout_without_links_says_how_to_install_it(tmp_path):
    (tmp_path / "phevec").mkdir()
    for name in ("__init__.py", "errors.py"):
        shutil.copy(ROOT / "phevec" / name, tmp_path / "phevec")
    (tmp_path / "phevec" / "jobs").write_text("../jobs")
    done = subprocess.run([sys.executable, "-c", "import phevec"], cwd=tmp_path, capture_output=True, text=True)
    assert "made without links. Install it with `pip install .`" in done.stderr


def test_the_reference_pages_match_the_declarations():
    assert {name: (ROOT / "docs" / name).read_text() for name in pages()} == pages(), "run `make docs`"
