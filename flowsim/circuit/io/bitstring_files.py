"""Files of bitstrings: one on each line, perhaps with its count; or JSON, as a list or as counts."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from flowsim.circuit.formula import brief
from flowsim.circuit.io.table import (
    Line,
    bad_row,
    error_on,
    find_header,
    heading_name,
    lines_of,
    read_rows,
    split,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place
from flowsim.records.text import plural

MAX_BITSTRINGS = 2_000_000
BITS = ("bitstring", "bitstrings", "bits", "outcome", "outcomes", "sample", "samples", "state", "key")
COUNTS = ("count", "counts", "shots", "occurrences")

_CODE = Code.BITSTRING
_COUNT = re.compile(r"[0-9]{1,15}(\.[0-9]*)?([eE][+-]?[0-9]{1,2})?")
_ROW_HELP = "write one bitstring on each line, and its count after it on every line or on none"


def parse_bitstrings(text: str, file: str, width: int) -> Counter[str]:
    """How often each occurs, as it is written and in the file's order.

    >>> parse_bitstrings("bitstring,count\\n01,3\\n10,1\\n01,1", "shots.csv", 2)
    Counter({'01': 4, '10': 1})
    """
    if max(text.count("\n"), text.count(",") // 4) > MAX_BITSTRINGS:
        message = f"the file passes the limit of {MAX_BITSTRINGS:,} lines"
        raise ConfigError.of(Code.LIMIT, message, Place(file), "list each bitstring once, with its count")
    read = _from_json if file.lower().endswith(".json") else _from_table
    counts = Counter[str]()
    for bitstring, count in read(text, file, width):
        counts[bitstring] += count
    if not counts.total():
        raise ConfigError.of(_CODE, "the file lists no bitstring", Place(file), _ROW_HELP)
    return counts


def _from_json(text: str, file: str, width: int) -> list[tuple[str, int]]:
    help = 'write `{"0110": 12}` or `["0110", "0001"]`'
    try:
        data = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        place = Place(file, getattr(error, "lineno", 0), getattr(error, "colno", 0))
        raise ConfigError.of(_CODE, f"the file is not JSON: {error}", place, help) from None
    pairs = [(item, 1) for item in data] if isinstance(data, list) else data
    if not isinstance(pairs, list | tuple) or not all(isinstance(key, str) for key, _ in pairs):
        raise ConfigError.of(_CODE, "the file holds neither counts nor a list of texts", Place(file), help)
    try:
        return [_entry([key.replace(" ", ""), str(count)], width) for key, count in pairs]
    except ConfigError as error:
        (found,) = error.diagnostics
        raise ConfigError.of(_CODE, found.message, Place(file), found.help) from None


def _from_table(text: str, file: str, width: int) -> list[tuple[str, int]]:
    lines = [line for line in lines_of(text) if not line.is_blank]
    first_row = next((at for at, line in enumerate(lines) if _is_row(line, width)), len(lines))
    if header := find_header(lines[:first_row], _columns, _CODE):
        if leftover := header.leftover():
            message = f"the column `{brief(leftover[0])}` is neither bitstrings nor their counts"
            raise error_on(file, header.line, _CODE, message, "remove it, or name it `count` or `note`")
        rows = [line for line in lines if line.number > header.line.number]
        return list(read_rows(rows, file, lambda line: _entry(header.cells(line), width)))
    cells = 0

    def read(line: Line) -> tuple[str, int]:
        nonlocal cells
        own = split(re.sub("[,;:]", " ", line.text), " ", _CODE)
        entry, cells = _entry(own or [""], width), cells or len(own)
        if len(own) > 2 or len(own) != cells:
            raise bad_row(_CODE, f"the line has {plural(len(own), 'cell')}", "", _ROW_HELP)
        return entry

    return list(read_rows(lines, file, read))


def _is_row(line: Line, width: int) -> bool:
    return not line.text.strip(' "')[:width].strip("01")


def _columns(headings: Sequence[str]) -> list[int] | None:
    names = list(map(heading_name, headings))
    bits, counts = ([at for at, name in enumerate(names) if name in known] for known in (BITS, COUNTS))
    return bits[:1] + counts[:1] if bits else None


def _entry(cells: Sequence[str], width: int) -> tuple[str, int]:
    bitstring, count = [*cells, "1"][:2]
    if bitstring.strip("01") or not bitstring:
        raise ConfigError.of(_CODE, f"`{brief(bitstring)}` is not a bitstring", help=_ROW_HELP)
    if len(bitstring) != width:
        message = f"`{brief(bitstring)}` has {plural(len(bitstring), 'bit')}, but the output covers {width}"
        help = "write all bits with no space between; a spreadsheet drops leading zeros unless it holds text"
        raise ConfigError.of(_CODE, message, help=help)
    if not (_COUNT.fullmatch(count) and float(count).is_integer() and float(count) < 1e15):
        raise ConfigError.of(_CODE, f"`{brief(count)}` is not a count", help="write a whole number of shots")
    return bitstring, int(float(count))
