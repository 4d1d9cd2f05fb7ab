"""All that is wrong with a config, gathered so that it is reported at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from flowsim.circuit.formula import brief
from flowsim.circuit.io.sources import MAX_FINDINGS
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic, Place, did_you_mean


class TooManyFindings(Exception):
    """Ends the search: whoever reads the findings has enough to do."""


class Findings:
    """Each finding once. Of the sweep points that fail in one place, only the first is reported."""

    def __init__(self) -> None:
        self.errors = 0
        """How often an error was met, those already reported included."""
        self.point = 0
        self.settings: Mapping[str, object] = {}
        """The index and the sweep values of the point that is being built."""
        self._kept: dict[tuple[Code, Place | None, str], Diagnostic] = {}
        self._first_point: dict[tuple[Code, Place | None], int] = {}
        self._kept_errors = 0

    def add(self, finding: Diagnostic) -> None:
        is_error = finding.severity == "error"
        self.errors += is_error
        key = (finding.code, finding.place, finding.message)
        if self._first_point.setdefault(key[:2], self.point) != self.point or key in self._kept:
            return
        if is_error and self.point and finding.code not in _SAME_AT_EVERY_POINT:
            settings = brief(", ".join(f"{key}={value}" for key, value in self.settings.items()), 80)
            finding = replace(finding, message=f"{finding.message} (sweep point {self.point}: {settings})")
        self._kept[key] = finding
        self._kept_errors += is_error
        if self._kept_errors >= MAX_FINDINGS:
            raise TooManyFindings

    def record(self, error: ConfigError, place: Place | None = None) -> None:
        """Keep an error's findings. One that has none follows from an error that is already kept."""
        self.errors += 1
        for finding in error.diagnostics:
            self.add(finding if finding.place else replace(finding, place=place))

    def warn(self, code: Code, message: str, place: Place, help: str) -> None:
        self.add(Diagnostic(code, message, place, help, "warning"))

    def in_order(self) -> tuple[Diagnostic, ...]:
        """By file, then line and column."""
        places = {finding: finding.place or Place("") for finding in self._kept.values()}
        rank = {
            file: index for index, file in enumerate(dict.fromkeys(place.file for place in places.values()))
        }
        return tuple(sorted(places, key=lambda f: (rank[places[f].file], places[f].line, places[f].column)))


_SAME_AT_EVERY_POINT = (Code.UNKNOWN_KEY, Code.UNKNOWN_GATE, Code.MISSING_KEY, Code.FILE)


def quoted(words: Iterable[object], last: str = "and") -> str:
    """
    >>> quoted(["a", "b", "c"], "or")
    '`a`, `b` or `c`'
    """
    *others, final = [f"`{brief(word)}`" for word in words]
    return f"{', '.join(others)} {last} {final}" if others else final


def stray_key_help(key: str, known: Sequence[str]) -> str:
    """Why a key may have come to stand where it does not belong, or "" if nothing suggests itself."""
    if key[:1].isdigit():
        return "inside braces a comma ends the value: write a decimal as 0.5, and a list as [0, 1]"
    if ":" in key:
        return "put a space after the colon"
    if key != key.strip():
        return "the key is indented with a character that only looks like a space"
    if "." in key and key.partition(".")[0] in known:
        return "nest the keys; a dotted path serves only in `sweep` and `--set`"
    return did_you_mean(key[:100].lower(), known)
