"""The one door through which input files are read, so that each is recorded, bounded and confined."""

import hashlib
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flowsim.codes import Code
from flowsim.errors import ConfigError, Place, did_you_mean
from flowsim.records.text import GIB, MIB, format_bytes

MAX_TEXT_BYTES = 128 * MIB
MAX_ARRAY_BYTES = 1024 * GIB
MAX_FINDINGS = 500
"""A reader stops looking after this many errors."""

_SHOWN_CHARACTERS = 400


def line_place(file: str, number: int, line: str, column: int = 1, width: int | None = None) -> Place:
    """A place on this line, by default all of it. A line too long to show is left out or cut."""
    shown = line[:_SHOWN_CHARACTERS].rstrip() if column < _SHOWN_CHARACTERS else ""
    rest = len(shown) - column + 1
    return Place(file, number, column, max(1, rest if width is None else min(width, rest)), shown)


def decoded(content: bytes, file: str) -> str:
    """The text, without a byte order mark and with every line ending as a line feed."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        place = Place(file, content.count(b"\n", 0, error.start) + 1)
        raise ConfigError.of(Code.FILE, "the file is not UTF-8 text", place, "save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True, eq=False)
class InputFile:
    """A file that an experiment read."""

    path: Path
    """Absolute, with its links not followed."""
    content: bytes | None = None
    """A text file's bytes as they were read. An array stays on disk."""
    is_on_disk: bool = True

    @cached_property
    def sha256(self) -> str:
        if self.content is not None:
            return hashlib.sha256(self.content).hexdigest()
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


class Sources:
    """Reads input files. With a `root`, nothing outside that folder is read, not even through a link."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root and root.resolve()
        self.before_text: Callable[[int], None] = lambda size: None
        """Is told each text file's size before it is read."""
        self.files: dict[Path, InputFile] = {}
        self.reads: list[InputFile] = []
        """One entry for each call, so that a caller can tell what a reader opened."""

    def text(self, path: Path, named_at: Place | None = None) -> str:
        return decoded(self.content(path, named_at), str(path))

    def content(self, path: Path, named_at: Place | None = None) -> bytes:
        """The bytes of a file that is small enough to hold."""
        return self._record(path, named_at, as_text=True).content or b""

    def path(self, path: Path, named_at: Place | None = None) -> Path:
        """Where to open a binary file."""
        return self._record(path, named_at, as_text=False).path

    def provide(self, path: Path, content: bytes) -> None:
        """Let text that is only in memory be read as this file."""
        self.files[path.absolute()] = InputFile(path.absolute(), content, is_on_disk=False)

    def _record(self, path: Path, named_at: Place | None, *, as_text: bool) -> InputFile:
        key = path.absolute()
        file = self.files.get(key)
        if file is None or (as_text and file.content is None):
            try:
                self._check(path, named_at, MAX_TEXT_BYTES if as_text else MAX_ARRAY_BYTES)
                if as_text:
                    self.before_text(path.stat().st_size)
                with path.open("rb") as stream:
                    content = stream.read() if as_text else None
            except (OSError, ValueError, RuntimeError) as error:
                raise _unreadable(path, named_at, error) from None
            file = self.files[key] = InputFile(key, content)
        self.reads.append(file)
        return file

    def _check(self, path: Path, named_at: Place | None, limit: int) -> None:
        if self.root and not path.resolve().is_relative_to(self.root):
            message = f"`{path}` lies outside the folder that this experiment may read"
            raise ConfigError.of(Code.FILE, message, named_at, "an archive must hold all its inputs itself")
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise ConfigError.of(Code.FILE, f"`{path}` is {kind}", named_at, "name a file")
        if status.st_size > limit:
            message = f"`{path}` has {format_bytes(status.st_size)}; the limit is {format_bytes(limit)}"
            raise ConfigError.of(Code.LIMIT, message, named_at, "write what repeats as a loop")


def _unreadable(path: Path, named_at: Place | None, error: Exception) -> ConfigError:
    if not isinstance(error, FileNotFoundError):
        cause = getattr(error, "strerror", None) or error
        return ConfigError.of(
            Code.FILE, f"cannot read `{path}`: {cause}", named_at, "check its path and permissions"
        )
    # A shared suffix alone would make any two short names look alike.
    alike = (other.name for other in path.parent.glob("*") if did_you_mean(path.stem, [other.stem]))
    advice = did_you_mean(path.name, alike)
    if "\\" in path.name:
        advice = "part folders with `/`, which serves on every system"
    if named_at and not advice:
        advice = "a relative path starts at the folder of the file that names it"
    return ConfigError.of(Code.FILE, f"the file `{path}` does not exist", named_at, advice)
