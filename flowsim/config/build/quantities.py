"""Sizes and times with their units."""

import re
from collections.abc import Mapping

from flowsim.circuit.formula import NUMBER, brief
from flowsim.codes import Code
from flowsim.config.build.scope import Scope
from flowsim.config.point import Share
from flowsim.config.yaml.document import At

_BYTES: dict[str, float] = {
    "b": 1,
    "bytes": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgtp", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgtp", 1)},
}
_SECONDS: dict[str, float] = {
    "ns": 1e-9,
    **dict.fromkeys(("us", "µs", "μs"), 1e-6),
    "ms": 1e-3,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_WITH_UNIT = re.compile(r"(.*[0-9.)\]]|.*\w\s)\s*([^\W\d]+|%)")
_PART = re.compile(rf"({NUMBER})\s*([^\W\d]+)\s*")
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])")
_LONGEST = 200


def _split(
    scope: Scope, raw: float | str, at: At, units: Mapping[str, float], help: str
) -> tuple[float, str]:
    """The amount, and the unit or "" if there is none."""
    match = _WITH_UNIT.fullmatch(raw.strip()) if isinstance(raw, str) and len(raw) < _LONGEST else None
    if not match:
        return scope.number(raw, at, 0), ""
    if match[2].lower() not in units:
        raise scope.error(Code.VALUE, f"`{brief(match[2])}` is not a unit that `{at[-1]}` takes", at, help)
    return scope.number(match[1], at, 0), match[2].lower()


def size(scope: Scope, raw: float | str, at: At) -> int | Share:
    """Bytes, or a share of a memory."""
    help = "write 8 GiB (powers of 1024), 8 GB (powers of 1000) or 80%"
    amount, unit = _split(scope, raw, at, _BYTES | {"%": 1}, help)
    if unit == "%":
        if not 0 < amount <= 100:
            raise scope.error(
                Code.VALUE, f"a share must be above 0% and at most 100%, not {amount:g}%", at, help
            )
        return Share(amount / 100)
    if not unit and amount < 1024:
        raise scope.error(Code.VALUE, f"the size {amount:g} has no unit", at, help)
    if not 1 <= amount * _BYTES.get(unit, 1) < 2.0**100:
        raise scope.error(Code.VALUE, f"no memory has the size `{brief(raw)}`", at, help)
    return round(amount * _BYTES.get(unit, 1))


def duration(scope: Scope, raw: float | str, at: At) -> tuple[float, bool]:
    """Seconds, and whether a unit was given. Besides `90 min` it reads `1h 30min` and `01:30:00`."""
    help = "write 45 s, 30 min, 2h or 01:30:00"
    text = raw.strip().lower() if isinstance(raw, str) and len(raw) < _LONGEST else ""
    if clock := _CLOCK.fullmatch(text):
        return sum(
            int(part or 0) * _SECONDS[unit] for part, unit in zip(clock.groups(), "dhms", strict=True)
        ), True
    if ":" in text:
        raise scope.error(Code.VALUE, f"`{brief(raw)}` could be hours or minutes", at, help)
    parts = _PART.findall(text)
    if len(parts) > 1 and not _PART.sub("", text) and all(unit in _SECONDS for _, unit in parts):
        return sum(scope.number(amount, at) * _SECONDS[unit] for amount, unit in parts), True
    amount, unit = _split(scope, raw, at, _SECONDS, help)
    return amount * _SECONDS.get(unit, 1), bool(unit)
