"""A program's text with its includes in place and its comments blanked, and the way back to the files."""

import bisect
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from flowsim.circuit.io.qasm.braket import PRAGMA, pragma_operation
from flowsim.circuit.io.sources import MAX_TEXT_BYTES, InputFile, Sources, line_place
from flowsim.circuit.limits import (
    MAX_INCLUDES,
    MAX_NESTING,
    MAX_OPERATIONS,
    past_limit,
    too_deep,
    too_many_operations,
)
from flowsim.circuit.operations import Channel, Gate
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

_LIBRARIES = ("qelib1.inc", "stdgates.inc", "hqslib1.inc")
"""Their gates are built in, so these files are never read."""

_COMMENT = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|'[^'\n]*'""", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*+(?:#?pragma\b|@[^\W\d])[^\n]*", re.MULTILINE)
_CHANGES_THE_STATE = re.compile(r"pragma\s+(?:braket\s+)?(?:noise|unitary)\b")
_HEADER = re.compile(r"\s*+(?i:OPENQASM)\s++([^\s;]*+)\s*+(;?)")
_INCLUDE = re.compile(r"""include\s*+(?:"([^"\n]*)"|'([^'\n]*)')\s*+(;?)""")
_WORD = re.compile(r"[\w$]+")


class _Piece(NamedTuple):
    start: int
    """Where it begins in the whole text."""
    file: str
    file_text: str
    file_start: int


class Source:
    """`text` keeps the length of all that it blanks, so that `place` can undo an offset."""

    def __init__(self, path: Path, sources: Sources, named_at: Place | None) -> None:
        self.version: int | None = None
        self.libraries: set[str] = set()
        self.pragmas: dict[str, Gate | Channel] = {}
        """Those that act on the state. Each stands in `text` as a call of its key."""
        self.file = Place(str(path))
        self.files: dict[Path, InputFile] = {}
        """The file and its includes as they can be moved together: none names another by an absolute path."""
        self._sources = sources
        self._pieces: list[_Piece] = []
        self._parts: list[str] = []
        self._length = self._statements = self._includes = 0
        self._read(path, path.absolute(), named_at, ())
        self.text = "".join(self._parts)
        self._parts.clear()

    def place(self, offset: int) -> Place:
        """The word that starts at this offset of `text`."""
        piece = self._pieces[bisect.bisect_right(self._pieces, offset, key=lambda piece: piece.start) - 1]
        return _place(piece.file, piece.file_text, piece.file_start + offset - piece.start)

    def error(self, code: Code, message: str, offset: int, help: str = "") -> ConfigError:
        return ConfigError.of(code, message, self.place(offset), help)

    def syntax_error(self, message: str, offset: int, help: str = "") -> ConfigError:
        """A statement that lacks its semicolon is noticed on the next line, so say where it belongs."""
        before = self.text[:offset].rstrip()
        starts_a_line = "\n" in self.text[len(before) : offset] or not self.text[offset:].strip()
        if before and starts_a_line and (before[-1].isalnum() or before[-1] in "])"):
            return self.error(Code.QASM, message, len(before), "end this statement with `;`")
        return self.error(Code.QASM, message, offset, help)

    def _read(self, path: Path, home: Path, named_at: Place | None, parents: tuple[str, ...]) -> None:
        """`home` is where the file stands among `files`."""
        identity = os.path.realpath(path) if "\0" not in str(path) else ""
        if identity in parents:
            help = "remove one `include` of the cycle"
            raise ConfigError.of(Code.QASM, f"`{path}` includes itself", named_at, help)
        if len(parents) > MAX_NESTING:
            raise too_deep(named_at)
        file, original = str(path), self._sources.text(path, named_at)
        if original.count(";") > MAX_OPERATIONS:
            raise too_many_operations(Place(file))
        text = _without_comments(file, original, self.pragmas)
        start = self._header(file, original, text, is_main=not parents)
        read, moved = self._sources.reads[-1], list[tuple[re.Match[str], str]]()
        self.files.setdefault(home, read)
        is_moved = home != path.absolute()
        for include in _INCLUDE.finditer(text, start):
            self._append(file, original, start, text[start : include.start()], named_at)
            start, place = include.end(), _place(file, original, include.start())
            if (name := self._included(include, place)) is None:
                continue
            kept = name
            if is_moved or Path(name).is_absolute():
                kept = f"included/{self._includes}/{Path(name).name}"
                moved.append((include, kept))
            self._read(path.parent / name, home.parent / kept, place, (*parents, identity))
        self._append(file, original, start, text[start:], named_at)
        if moved or is_moved:
            for include, kept in reversed(moved):
                original = f'{original[: include.start()]}include "{kept}";{original[include.end() :]}'
            self.files[home] = InputFile(home, original.encode() if moved else read.content)

    def _header(self, file: str, original: str, text: str, is_main: bool) -> int:
        """Note the version, and return where the statements begin."""
        header = _HEADER.match(text)
        if header is None:
            return 0
        place = _place(file, original, header.start(1))
        if not re.fullmatch(r"2(\.0)?|3(\.\d)?", header[1]) or not header[2]:
            message = f"`{header[0].strip()[:40]}` is not a version line that flowsim reads"
            raise ConfigError.of(Code.QASM, message, place, "write `OPENQASM 2.0;` or `OPENQASM 3.0;`")
        if is_main:
            self.version = int(header[1][0])
        return header.end()

    def _included(self, include: re.Match[str], place: Place) -> str | None:
        """The file to read, or None for a library."""
        name = include[1] or include[2] or ""
        if not include[3]:
            raise ConfigError.of(
                Code.QASM, "the `include` does not end", place, "end this statement with `;`"
            )
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise past_limit("includes", MAX_INCLUDES, place, "include each file once")
        if name not in _LIBRARIES:
            return name
        self.libraries.add(name)
        return None

    def _append(self, file: str, original: str, start: int, text: str, named_at: Place | None) -> None:
        self._pieces.append(_Piece(self._length, file, original, start))
        self._parts += [text, "\n"]
        self._length += len(text) + 1
        self._statements += text.count(";")
        if self._statements > MAX_OPERATIONS:
            raise too_many_operations(named_at)
        if self._length > MAX_TEXT_BYTES:
            raise past_limit("characters, its includes counted", MAX_TEXT_BYTES, named_at)


def _without_comments(file: str, text: str, pragmas: dict[str, Gate | Channel]) -> str:
    """Annotations and most pragmas go too: they are advice to other tools."""

    def blank_comment(match: re.Match[str]) -> str:
        comment = match[0]
        if comment.startswith("/*") and not comment.endswith("*/", 2):
            place = _place(file, text, match.start())
            raise ConfigError.of(Code.QASM, "this comment never ends", place, "close it with `*/`")
        return re.sub(r"[^\n]", " ", comment) if "\n" in comment else " " * len(comment)

    def blank_directive(match: re.Match[str]) -> str:
        if not _CHANGES_THE_STATE.search(match[0]):
            return " " * len(match[0])
        try:
            if not (pragma := PRAGMA.fullmatch(match[0])):
                message = "this pragma would change the state, but it is not one of Braket's"
                raise ConfigError.of(
                    Code.QASM_UNSUPPORTED, message, help="write it as gates, or under `noise`"
                )
            name = names.setdefault(pragma.group(1, 2), f"_pragma_{len(pragmas)}")
            if name not in pragmas:
                pragmas[name] = pragma_operation(pragma[1], pragma[2])
        except ConfigError as error:
            raise ConfigError(
                replace(error.diagnostics[0], place=_place(file, text, match.start()))
            ) from None
        return f"{name} {pragma[3].strip()};".ljust(len(match[0]))

    names: dict[tuple[str, ...], str] = {}
    blanked = text
    if "//" in text or "/*" in text:
        blanked = _COMMENT.sub(lambda match: blank_comment(match) if match[0][0] == "/" else match[0], text)
    if "@" in blanked or "pragma" in blanked:
        blanked = _DIRECTIVE.sub(blank_directive, blanked)
    return blanked


def _place(file: str, text: str, offset: int) -> Place:
    offset = min(offset, len(text))
    start = text.rfind("\n", 0, offset) + 1
    end = text.find("\n", offset)
    line = text[start : end if end >= 0 else len(text)].replace("\t", " ")
    word = _WORD.match(text, offset)
    return line_place(
        file, text.count("\n", 0, start) + 1, line, offset - start + 1, len(word[0]) if word else 1
    )
