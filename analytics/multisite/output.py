"""Write a kit, a result folder or a report: whole or not at all, and never over somebody else's files."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from phevec.errors import SettingsError


def output_folder(place: str | Path, is_ours: Callable[[Path], bool]) -> Path:
    """The absolute path, if it may be replaced. Call it before the work, so that a wrong path costs no long run."""
    folder = Path(place).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Name a new or empty folder.")
    if folder.exists() and any(folder.iterdir()) and not is_ours(folder):
        raise SettingsError(f"{folder} holds other files than an earlier result. Name a new or empty folder.")
    return _with_parent(folder)


def output_file(place: str | Path, is_ours: Callable[[Path], bool], kind: str) -> Path:
    file = Path(place).expanduser().resolve()
    if file.is_dir():
        raise SettingsError(f"{file} is a folder. Name a file for the {kind}.")
    if file.exists() and file.stat().st_size and not is_ours(file):
        raise SettingsError(f"{file} exists, and is not an earlier {kind}. Name another file.")
    return _with_parent(file)


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    with replacing(folder) as draft:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder, which takes the place of `folder` if the block succeeds. The next run clears up after a kill."""
    scratch = folder.with_name(f".phevec-draft-{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        (scratch / "new").mkdir(parents=True)
    except OSError as error:
        raise SettingsError(
            f"Nothing can be written in {folder.parent}: {error.strerror}. Name another place."
        ) from None
    try:
        yield scratch / "new"
        if folder.exists():
            folder.rename(scratch / "old")
        (scratch / "new").rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _with_parent(path: Path) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"Nothing can be written in {path.parent}: {error.strerror}. Name another place.") from None
    return path
