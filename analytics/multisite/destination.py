"""Write outside the warehouse, whole or not at all, and never over somebody else's files."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from pyarrow import fs

from phevec.errors import SettingsError
from phevec.warehouse.location import Location


def require_replaceable_folder(folder: Path, is_ours: Callable[[Path], bool]) -> None:
    """Called before the work too, so that a wrong path does not cost a long run."""
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Name a new or empty folder.")
    if folder.exists() and any(folder.iterdir()) and not is_ours(folder):
        raise SettingsError(f"{folder} holds other files than an earlier result. Name a new or empty folder.")
    _make_parent(folder)


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory(prefix=".phevec-", dir=folder.parent) as scratch:
        for name, content in files.items():
            file = Path(scratch, "new", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        Path(scratch, "new").rename(folder)


def require_replaceable_file(file: Path, is_ours: Callable[[Path], bool], kind: str) -> None:
    if file.is_dir():
        raise SettingsError(f"{file} is a folder. Name a file for the {kind}.")
    if file.exists() and file.stat().st_size and not is_ours(file):
        raise SettingsError(f"{file} exists, and is not an earlier {kind}. Name another file.")
    _make_parent(file)


def replace_file(file: Path, content: bytes) -> None:
    Location(fs.LocalFileSystem(), str(file)).write(content)


def _make_parent(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"Nothing can be written in {path.parent}: {error.strerror}. Name another place.") from None
