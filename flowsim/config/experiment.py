"""A config, checked and expanded into its points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowsim.circuit.sources import InputFile
from flowsim.config.bundle import Bundle
from flowsim.config.point import Point
from flowsim.errors import Diagnostic


@dataclass(frozen=True, eq=False)
class Experiment:
    name: str
    description: str
    authors: tuple[str, ...]
    license: str
    path: Path | None
    """The config file, or None for a mapping."""
    points: Sequence[Point]
    digest: str
    """64 hexadecimal digits."""
    resolved: Mapping[str, Any]
    """Plain data with the defaults filled in: the bundle's config."""
    inputs: Mapping[str, InputFile]
    """The files that the config names, by their names in the bundle."""
    written: tuple[InputFile, ...]
    """The config as written, then its bases. Empty for a mapping without `extends`."""
    warnings: tuple[Diagnostic, ...]

    def bundle(self) -> Bundle:
        return Bundle(self.resolved, self.inputs)


def load_experiment(
    source: str | Path | Mapping[str, Any], overrides: Sequence[str] = (), root: Path | None = None
) -> Experiment:
    raise NotImplementedError
