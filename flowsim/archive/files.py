"""The files of a folder or a zip, read as a stranger's: no name leads outside, and no zip swells."""

import hashlib
import os
import stat
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from flowsim.archive.layout import RESULTS, WORK, stays_inside, unusable
from flowsim.errors import ConfigError
from flowsim.records.results import STEPS
from flowsim.records.text import MIB, format_bytes

UNPACKED_ALLOWANCE = 64 * MIB
UNPACKED_RATIO = 20
"""A zip may unpack to the allowance plus this many times its own size."""

_CHUNK_BYTES = MIB
READ_FAULTS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
_WHAT_IS_AN_ARCHIVE = "name a folder that `flowsim run` wrote, or a zip that `flowsim pack` made"


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(_CHUNK_BYTES):
        yield chunk


class Files(ABC):
    """An archive's files by name. Every fault in reading one is a ConfigError."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def names(self) -> list[str]:
        """Every file, sorted, but for those in the work folder."""

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def _open(self, name: str) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def _on_disk(self, name: str) -> AbstractContextManager[Path]: ...

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if not stays_inside(name):
            raise self.leads_outside(name)
        if name not in self:
            raise unusable(self.path, f"the archive has no `{name}`", _WHAT_IS_AN_ARCHIVE)
        try:
            with self._open(name) as stream:
                yield stream
        except READ_FAULTS as error:
            raise self.damaged(name, error) from error

    def chunks(self, name: str) -> Iterator[bytes]:
        with self.open(name) as stream:
            yield from chunks_of(stream)

    def read(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def sha256(self, name: str) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks(name):
            digest.update(chunk)
        return digest.hexdigest()

    def matches(self, name: str, sha256: str) -> bool:
        try:
            return self.sha256(name) == sha256
        except ConfigError:
            return False

    @contextmanager
    def array_file(self, name: str) -> Iterator[Path]:
        """An array as a file on disk. An `.npz` is a zip itself, and is held to the same limit."""
        with self._on_disk(name) as path:
            with path.open("rb") as file:
                is_zip = file.read(2) == b"PK"
            if is_zip:
                ZipFiles(path)
            yield path

    def damaged(self, name: str, cause: object) -> ConfigError:
        return unusable(
            self.path, f"`{name}` cannot be read: {cause}", "`flowsim verify` names the files that changed"
        )

    def leads_outside(self, name: str) -> ConfigError:
        return unusable(
            self.path,
            f"`{name}` is not a plain file inside the archive",
            "flowsim writes no links and no paths that leave an archive; do not trust this one",
        )


class FolderFiles(Files):
    def names(self) -> list[str]:
        return sorted(name for name in files_under(self.path) if not _is_work(name))

    def __contains__(self, name: str) -> bool:
        return stays_inside(name) and os.path.lexists(self.path / name)

    def size(self, name: str) -> int:
        return (self.path / name).lstat().st_size

    def _open(self, name: str) -> IO[bytes]:
        file = self.path.resolve() / name
        if file.resolve() != file or not file.is_file():
            raise self.leads_outside(name)
        return file.open("rb")

    def _on_disk(self, name: str) -> AbstractContextManager[Path]:
        with self.open(name):
            return nullcontext(self.path / name)


class ZipFiles(Files):
    """The archive is the zip's root or, where someone zipped its folder, that folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            self._zip = zipfile.ZipFile(path)
        except READ_FAULTS as error:
            raise unusable(path, f"cannot be read as a zip file: {error}", _WHAT_IS_AN_ARCHIVE) from error
        members = [member for member in self._zip.infolist() if not member.filename.endswith("/")]
        _check_unpacked_size(path, sum(member.file_size for member in members), path.stat().st_size)
        root = _root_of([member.filename for member in members])
        self._members: dict[str, zipfile.ZipInfo] = {}
        for member in members:
            self._admit(member, root)

    def _admit(self, member: zipfile.ZipInfo, root: str) -> None:
        name = member.filename.removeprefix(root)
        if not stays_inside(member.filename) or stat.S_ISLNK(member.external_attr >> 16):
            raise self.leads_outside(member.filename)
        if name in self._members:
            raise unusable(self.path, f"the zip holds `{name}` twice", "do not trust this archive")
        # Python unpacks the other methods with no bound on the size.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise unusable(
                self.path, f"`{name}` is neither stored nor deflated", "unpack the zip, and name the folder"
            )
        if not (_is_work(name) or name.startswith("__MACOSX/")):
            self._members[name] = member

    def names(self) -> list[str]:
        return sorted(self._members)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def _open(self, name: str) -> IO[bytes]:
        return self._zip.open(self._members[name])

    @contextmanager
    def _on_disk(self, name: str) -> Iterator[Path]:
        with TemporaryDirectory(prefix="flowsim-") as scratch:
            path = Path(scratch, "array.npz" if name.endswith(".npz") else "array.npy")
            with path.open("wb") as copy:
                copy.writelines(self.chunks(name))
            yield path


class InnerFiles(Files):
    """Those of one folder within an archive."""

    def __init__(self, outer: Files, folder: str) -> None:
        super().__init__(outer.path / folder)
        self._outer, self._prefix = outer, f"{folder}/"

    def names(self) -> list[str]:
        return [
            name.removeprefix(self._prefix) for name in self._outer.names() if name.startswith(self._prefix)
        ]

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._outer

    def size(self, name: str) -> int:
        return self._outer.size(self._prefix + name)

    def _open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return self._outer._open(self._prefix + name)

    def _on_disk(self, name: str) -> AbstractContextManager[Path]:
        if not stays_inside(name):
            raise self.leads_outside(name)
        return self._outer._on_disk(self._prefix + name)


def _is_work(name: str) -> bool:
    """Whether it lies in the work folder of the archive, or of one of its steps."""
    parts = name.split("/")
    return WORK in parts[:-1][:1] or (parts[0] == STEPS and WORK in parts[2:-1][:1])


def open_files(path: Path) -> Files:
    if path.is_dir():
        return FolderFiles(path)
    if path.is_file():
        return ZipFiles(path)
    raise unusable(path, "there is no such folder or zip file", _WHAT_IS_AN_ARCHIVE)


def files_under(folder: Path) -> Iterator[str]:
    """The relative name of everything that is not a real folder. No link is followed."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        prefix = Path(parent).relative_to(folder)
        yield from ((prefix / name).as_posix() for name in files + links)


def _check_unpacked_size(archive: Path, unpacked: int, packed: int) -> None:
    limit = UNPACKED_ALLOWANCE + UNPACKED_RATIO * packed
    if unpacked > limit:
        raise unusable(
            archive,
            f"a zip of {format_bytes(packed)} may unpack to {format_bytes(limit)}, "
            f"but this one unpacks to {format_bytes(unpacked)}",
            "if you trust it, unpack it yourself and name the folder",
        )


def _root_of(names: list[str]) -> str:
    roots = [name.removesuffix(RESULTS) for name in names if name.partition("/")[2] == RESULTS]
    return roots[0] if len(roots) == 1 and RESULTS not in names else ""
