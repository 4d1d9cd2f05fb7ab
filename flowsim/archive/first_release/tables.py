"""Edge lists and Pauli sums, rewritten to say plainly what flowsim 0.1.0 took them for.

Each text was accepted by that release, so nothing here checks it.
"""

import re
from collections.abc import Collection, Sequence

from flowsim.circuit.formula import NUMBER

_COMMENT = re.compile("(#|//).*")
_NUMBER = re.compile(f"[-+]?{NUMBER}")
_NETWORKX_DATA = re.compile(rf"""\{{(?:['"]weight['"]: ?([-+]?{NUMBER}))?\}}$""")
_HEADINGS = (
    ("source", "src", "from", "u", "i", "node1", "control"),
    ("target", "dst", "to", "v", "j", "node2"),
    ("weight", "weights", "w", "cost", "coupling"),
)
_WORDS = r"[IXYZ][IXYZ0-9]*(?: +[IXYZ][0-9]+)*"
_PAULI_HEADINGS = re.compile(r'"?([^\W\d]{2}[\w ]*)"?\s*[,;\t]\s*"?([^\W\d]{2}[\w ]*)"?')
_COEFFICIENT_FIRST = re.compile(rf'"?([-+]?{NUMBER})"?\s*[,;]\s*"?({_WORDS})"?')
_COEFFICIENT_LAST = re.compile(rf'"?({_WORDS})"?[\s,;:]+"?([-+]?{NUMBER}|\([^A-Z]*j\))"?')


def plain_edges(text: str) -> str:
    rows: list[str] = []
    header = None
    for fields in filter(any, map(_fields, text.split("\n"))):
        if not rows and not any(map(_NUMBER.match, fields)):
            header = _header(fields)
        else:
            cells = [fields[column] for column in header if column < len(fields)] if header else fields
            rows.append(" ".join([*cells[:2], "".join(cells[2:3]) or "1"]))
    return "\n".join(["source target weight", *rows, ""])


def plain_paulis(text: str, parameters: Collection[str]) -> str:
    terms: list[str] = []
    for line in text.split("\n"):
        term = _without_comment(line).rstrip(",;\t ").removesuffix("+").strip()
        if match := _COEFFICIENT_FIRST.fullmatch(term):
            term = f"{match[1]} {match[2]}"
        elif match := _COEFFICIENT_LAST.fullmatch(term):
            term = f"{match[2]} {match[1]}"
        headings = None if terms else _PAULI_HEADINGS.fullmatch(term)
        words = " ".join(headings.groups()).split() if headings else []
        is_header = words and not any(
            re.fullmatch(_WORDS, word.upper()) or word in parameters for word in words
        )
        if term and not is_header:
            terms.append(f"1 ({' '.join(term.split())})")
    return " +\n".join(terms) + "\n"


def _without_comment(line: str) -> str:
    return _COMMENT.sub("", line).replace("−", "-").strip()


def _fields(line: str) -> list[str]:
    row = _NETWORKX_DATA.sub(lambda data: data[1] or "", _without_comment(line)).rstrip()
    if row.startswith("%"):
        return []
    if row.startswith(("(", "[")):
        row = row.rstrip(",;").strip("()[]")
    # A comma parts columns only where nothing else does. Elsewhere it stays, to be seen as a decimal comma.
    if ";" in row.rstrip(";") or ("," not in row and len(row.split()) == 1):
        fields = row.split(";")
    elif "," in row and not re.search(r"""[0-9"']\s+["']?[-+0-9]""", row):
        fields = row.rstrip(";").split(",")
    else:
        fields = re.split(r",?\s+", row.rstrip(",; \t"))
    return [field.strip().strip("\"'") for field in fields]


def _header(fields: Sequence[str]) -> list[int] | None:
    """None unless the names say that the columns are not simply two ends and a weight."""
    names = [name.lower() for name in fields]
    found = [[names.index(name) for name in known if name in names][:1] for known in _HEADINGS]
    ends, weight = found[0] + found[1], found[2]
    others = [column for column, name in enumerate(names) if name not in ("", "id", "index")]
    others = [column for column in others if column not in weight]
    is_named = len(ends) == 2 and bool(weight)
    ends = ends if len(ends) == 2 else others[:2]
    columns = ends + weight + [column for column in others if column not in ends and not is_named]
    if len(ends) < 2 or len(columns) > 3 or columns == list(range(len(names))):
        return None
    return columns
