"""A folder, reached through one filesystem interface."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyarrow import fs

from phevec.errors import SettingsError

# Spark reads these in a path as a pattern or a separator, and delta-rs reads % as an escape.
_UNSAFE = "[]{}*?\\%`#:"


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str

    @classmethod
    def of(cls, place: str | Path) -> Self:
        if "://" in str(place):
            raise SettingsError("The warehouse must be a folder on a local or mounted disk, not a URL.")
        path = str(Path(place).resolve())
        if found := [character for character in _UNSAFE if character in path]:
            raise SettingsError(
                f"The warehouse path {path} contains {' '.join(found)}, which Spark or Delta readers misread. "
                "Choose another folder in the setting warehouse."
            )
        return cls(fs.LocalFileSystem(), path)

    @property
    def url(self) -> str:
        """The name that Spark knows it by, whatever the cluster's default filesystem."""
        return f"file:{self.path}"

    @property
    def name(self) -> str:
        return self.path.rsplit("/", 1)[-1]

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, f"{self.path}/{name}")

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def children(self) -> list[Self]:
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(entry.base_name for entry in entries)]

    def read(self) -> bytes:
        with self.filesystem.open_input_stream(self.path) as stream:
            return stream.read()

    def write(self, content: bytes) -> None:
        """Replace the file in one step: a reader sees the old content or the new."""
        self.filesystem.create_dir(self.path.rsplit("/", 1)[0])
        draft = f"{self.path}.tmp"
        with self.filesystem.open_output_stream(draft) as stream:
            stream.write(content)
        self.filesystem.move(draft, self.path)

    def make(self) -> None:
        self.filesystem.create_dir(self.path)

    def remove(self) -> None:
        """Delete the folder and all in it."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)
