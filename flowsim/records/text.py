"""Plain text for a terminal. Nothing here reads markup, so a user's text stays text."""

import json
import re
from collections.abc import Sequence
from typing import Any

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CELL_CHARACTERS = 48


def printable(text: str) -> str:
    r"""The text with each character that a terminal would obey spelled out.

    >>> print(printable("a\x1b[31m"))
    a\x1b[31m
    """
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_MOST_LISTED = 3


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else ""
    return ", ".join(f"`{name}`" for name in names[:_MOST_LISTED]) + more


def shorten(text: str, width: int = _CELL_CHARACTERS) -> str:
    """
    >>> shorten("0123456789", 7)
    '01...89'
    """
    side = (width - 3) // 2
    return text if len(text) <= width else f"{text[:side]}...{text[-side:]}"


def format_value(value: Any, digits: int = 6) -> str:
    """A sweep value or a config's value, on one short line."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return shorten(" ".join(text.split()))


def format_duration(seconds: float) -> str:
    """
    >>> [format_duration(seconds) for seconds in (0.0042, 12.34, 200, 9000)]
    ['4.2 ms', '12.3 s', '3 min 20 s', '2 h 30 min']
    """
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 100:
        return f"{seconds:.3g} s"
    if seconds < 3600:
        return f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
    return f"{seconds // 3600:.0f} h {seconds % 3600 // 60:.0f} min"


def columns(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Rows as aligned lines. A short row leaves its last cells out."""
    widths: dict[int, int] = {}
    for row in rows:
        for position, cell in enumerate(row[:-1]):
            widths[position] = max(widths.get(position, 0), len(cell))
    return [
        (
            indent + "  ".join(cell.ljust(widths.get(position, 0)) for position, cell in enumerate(row))
        ).rstrip()
        for row in rows
    ]


KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def format_bytes(count: int) -> str:
    """
    >>> format_bytes(3 << 29), format_bytes(16 << 1000)
    ('1.5 GiB', '2^1004 B')
    """
    step = max(count.bit_length() - 1, 0) // 10
    if step >= len(_UNITS):
        return f"2^{count.bit_length() - 1} B"
    return f"{count / (1 << 10 * step):.4g} {_UNITS[step]}"
