"""A config as the stack that it came from: its bases, the file itself, and each `--set`."""

import os
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from flowsim.circuit.io.sources import InputFile, Sources
from flowsim.codes import Code
from flowsim.config.yaml.data import depth_within, described, dotted, merged, replaced
from flowsim.config.yaml.document import At, Document
from flowsim.errors import ConfigError, Diagnostic, Place

FORMAT = 1
MAX_BASES = 32


class Placed(Protocol):
    def place(self, at: At, *, key: bool = False) -> Place: ...


@dataclass(frozen=True)
class Layer:
    data: Any
    folder: Path
    """Where its relative paths start."""
    document: Placed | None = None
    option: str = ""
    """For a `--set`: the option as typed."""
    prefix: At = ()
    """For a `--set` or a table: where its data belongs."""

    def depth(self, at: At) -> float:
        """How much of the path this layer wrote."""
        if at[: len(self.prefix)] == self.prefix:
            return len(self.prefix) + depth_within(self.data, at[len(self.prefix) :])
        return len(at) - 0.5 if self.prefix[: len(at)] == at else -1

    def place(self, at: At, key: bool = False) -> Place:
        if self.document:
            return self.document.place(at, key=key)
        return Place(self.option or dotted(at) or "config")


@dataclass
class Layers:
    """The merged data, and the way back from each of its values to where it was written."""

    sources: Sources
    only: Container[str] | None = None
    """The top-level keys to read, if not all."""
    data: dict[str, Any] = field(default_factory=dict)
    stack: list[Layer] = field(default_factory=list)
    """The topmost first."""
    files: list[InputFile] = field(default_factory=list)
    findings: list[Diagnostic] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)
    """The headings of the sweeps' tables."""
    origin: Callable[[At], At] = lambda at: at
    """For a step's data: the path at which a value stands in the study's."""

    @classmethod
    def read(
        cls, source: Path | Mapping[str, Any], sources: Sources, only: Container[str] | None = None
    ) -> "Layers":
        """A file or plain data, over the chain of bases that it extends."""
        layers = cls(sources, only)
        layer = layers._read(source, None) if isinstance(source, Path) else Layer(source, Path())
        while True:
            _check_format(layer)
            layers.stack.append(layer)
            if layer.data.get("extends") is None:
                break
            layer = layers._base_of(layer)
        for layer in reversed(layers.stack):
            layers.data = merged(layers.data, layer.data)
        layers.data.pop("extends", None)
        return layers

    def place(self, at: At, *, key: bool = False) -> Place:
        return self._author(at).place(self.origin(at), key)

    def has(self, at: At) -> bool:
        """Whether the value was written, and is not a default."""
        return self._author(at).depth(self.origin(at)) > len(self.origin(at)) - 1

    def path(self, at: At, name: str) -> Path:
        """The file that the value here names. One that `--set` names may also stand beside the config."""
        author = self._author(at)
        if author.option and (not self.sources.root and os.path.lexists(name)):
            return Path(name)
        return author.folder / os.path.expanduser(name)  # noqa: PTH111  # Path's raises for an unknown user.

    def override(self, at: At, value: Any, option: str) -> None:
        self.stack.insert(0, Layer(value, self._home, option=option, prefix=at))
        self.data = replaced(self.data, {at: value})

    @property
    def _home(self) -> Path:
        return next(layer.folder for layer in self.stack if not layer.prefix)

    def _author(self, at: At) -> Layer:
        origin = self.origin(at)
        return max(self.stack, key=lambda layer: layer.depth(origin))

    def _read(self, path: Path, named_at: Place | None) -> Layer:
        document = Document(self.sources.text(path, named_at), str(path), self.only)
        self.files.append(self.sources.reads[-1])
        self.findings += document.findings
        if not isinstance(document.data, dict):
            message = (
                f"a config is a mapping of keys to values, but the file holds {described(document.data)}"
            )
            help = "`flowsim init` writes a starter config; name an OpenQASM file by `circuit: {qasm: FILE}`"
            raise ConfigError.of(Code.VALUE, message, document.place(()), help)
        return Layer(document.data, path.parent, document)

    def _base_of(self, layer: Layer) -> Layer:
        name, place = layer.data["extends"], layer.place(("extends",))
        if not isinstance(name, str):
            message = f"`extends` takes the path of one config, not {described(name)}"
            raise ConfigError.of(Code.VALUE, message, place, "a base may extend another in turn")
        if len(self.stack) > MAX_BASES:
            message = f"the chain of `extends` passes the limit of {MAX_BASES} bases"
            raise ConfigError.of(Code.LIMIT, message, place, "merge some of them")
        base = self._read(layer.folder / name, place)
        *earlier, last = (file.path.resolve() for file in self.files)
        if last in earlier:
            cycle = " → ".join(path.name for path in [*earlier[earlier.index(last) :], last])
            raise ConfigError.of(Code.LIMIT, f"`extends` forms a cycle: {cycle}", place, "remove one of them")
        return base


def _check_format(layer: Layer) -> None:
    """A newer format is refused before its keys could be reported as unknown."""
    version = layer.data.get("format")
    if isinstance(version, int | float) and version > FORMAT:
        message = f"the config is in format {version}, but this flowsim reads format {FORMAT}"
        raise ConfigError.of(Code.FORMAT, message, layer.place(("format",)), "install a newer flowsim")
