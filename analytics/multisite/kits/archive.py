"""A kit's zip file. It comes from a stranger, so it is read into memory, within limits, and never unpacked."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from phevec.errors import InputError

CHECKSUMS = "SHA256SUMS"
MAX_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 64 * 2**20
MAX_FILES = 5000

# A zip's directory is read whole before its entries can be counted.
_MAX_DIRECTORY_BYTES = 4 * 2**20
_NAME = re.compile(r"(?:(?:model|probes|subtypes|reference)/)?[\w=~-][\w.=~-]{0,200}", re.ASCII)
_DESKTOP_FILES = re.compile(r"(?:^|/)(?:__MACOSX/.*|\.DS_Store|Thumbs\.db|desktop\.ini)$")


def pack(files: Mapping[str, bytes]) -> tuple[str, bytes]:
    """The kit's id and its zip. The same files give the same bytes."""
    listed = "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)).encode()
    _require_small({name: len(content) for name, content in files.items()}, "The kit")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in sorted({**files, CHECKSUMS: listed}.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return _id_of(listed), content.getvalue()


def unpack(path: Path) -> tuple[str, dict[str, bytes]]:
    """The kit's id, and its files once each has matched its checksum."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name the zip file that `phevec export` wrote.")
    _require_small({"kit.safetensors": path.stat().st_size}, str(path))
    try:
        with _DirectoryLimit(path) as stream, zipfile.ZipFile(stream) as archive:
            stream.directory_is_read = True
            entries = _entries(archive, path)
            # Asking for the stated size stops an entry that unpacks to more.
            files = {name: archive.open(entry).read(entry.file_size) for name, entry in entries.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, RuntimeError):
        raise damaged(path, "it cannot be read as a zip file") from None
    listed = files.pop(CHECKSUMS)
    expected = {line[66:]: line[:64] for line in listed.decode(errors="replace").splitlines()}
    for name in sorted(expected.keys() | files.keys()):
        if name not in files:
            raise damaged(path, f"{name[:80]!r} is missing")
        if name not in expected:
            raise damaged(path, f"{name} has been added")
        if hashlib.sha256(files[name]).hexdigest() != expected[name]:
            raise damaged(path, f"{name} does not match its checksum")
    return _id_of(listed), files


def is_kit(path: Path) -> bool:
    with suppress(InputError):
        return "kit.json" in unpack(path)[1]
    return False


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"The kit {path} is damaged: {cause}. Ask the site that made it for a new copy.")


class _DirectoryLimit(io.FileIO):
    """A file that refuses to read a zip directory too large for a kit, which would become millions of objects."""

    directory_is_read = False

    def read(self, size: int | None = -1) -> bytes:
        if not self.directory_is_read and (size or 0) > _MAX_DIRECTORY_BYTES:
            raise InputError(f"{self.name} holds more than {MAX_FILES:,} files, the limit for a kit.")
        return super().read(size)


def _entries(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """By name. A kit that was unpacked for review and zipped again lies inside a folder."""
    found = [entry for entry in archive.infolist() if not (entry.is_dir() or _DESKTOP_FILES.search(entry.filename))]
    folders = [entry.filename.removesuffix(CHECKSUMS) for entry in found if entry.filename.endswith(CHECKSUMS)]
    if len(folders) != 1:
        raise InputError(f"{path} is not a phevec kit, or has lost its {CHECKSUMS}. Ask its maker for a new copy.")
    entries: dict[str, zipfile.ZipInfo] = {}
    for entry in found:
        name = entry.filename.removeprefix(folders[0])
        if name in entries or not _NAME.fullmatch(name) or ".." in entry.filename.split("/"):
            raise damaged(path, f"{entry.filename[:80]!r} does not belong in a kit")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
            raise damaged(path, f"{name} is encrypted, or compressed in another way than zip's usual one")
        entries[name] = entry
    _require_small({name: entry.file_size for name, entry in entries.items()}, str(path))
    return entries


def _require_small(sizes: Mapping[str, int], kit: str) -> None:
    if len(sizes) > MAX_FILES:
        raise InputError(f"{kit} holds more than {MAX_FILES:,} files, the limit for a kit.")
    if sum(sizes.values()) > MAX_BYTES:
        raise InputError(f"{kit} holds more than {MAX_BYTES // 2**30} GB, the limit for a kit.")
    if sum(size for name, size in sizes.items() if not name.endswith(".safetensors")) > MAX_TEXT_BYTES:
        raise InputError(f"{kit} holds more than {MAX_TEXT_BYTES // 2**20} MB of text, the limit for a kit.")


def _id_of(checksums: bytes) -> str:
    return f"kit-{hashlib.sha256(checksums).hexdigest()[:16]}"
