"""Diagnostics, and the exceptions that carry them to an exit code."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from flowsim.codes import Code


@dataclass(frozen=True)
class Place:
    """Where in a user's file something stands. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    width: int = 1
    source_line: str = ""

    def __str__(self) -> str:
        return ":".join([self.file, *(str(number) for number in (self.line, self.column) if number)])


@dataclass(frozen=True)
class Diagnostic:
    """One finding: its place, its cause and a way out."""

    code: Code
    message: str
    place: Place | None = None
    help: str = ""
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        place = self.place
        lines = [f"{f'{place}: ' if place else ''}{self.severity}[{self.code.identifier}] {self.message}"]
        if place and place.source_line:
            lines.append(f"  {place.line} | {place.source_line}")
            if place.column:
                lines.append(
                    f"  {' ' * len(str(place.line))} | {' ' * (place.column - 1)}{'^' * place.width}"
                )
        if self.help:
            lines.append(f"  help: {self.help}")
        return "\n".join(lines)


class FlowsimError(Exception):
    """A failure with a message for the user. `diagnostics` holds every finding."""

    exit_code: ClassVar[int] = 1

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    @classmethod
    def of(cls, code: Code, message: str, place: Place | None = None, help: str = "") -> Self:
        """An error with a single finding."""
        return cls(Diagnostic(code, message, place, help))

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class RunError(FlowsimError):
    """The run failed: an engine, the disk or a sweep point."""


class ConfigError(FlowsimError):
    """A bad config, input or usage."""

    exit_code = 2


class BudgetError(FlowsimError):
    """The run does not fit the budget or this machine."""

    exit_code = 3


class CheckError(FlowsimError):
    """A check missed. The results are kept."""

    exit_code = 4


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Help for a mistyped name, or "" if nothing is close.

    >>> did_you_mean("methd", ["method", "device"])
    'did you mean `method`?'
    """
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f"did you mean `{close[0]}`?" if close else ""
