"""Pauli sums as Qiskit, PennyLane, Cirq and OpenFermion print or save them, and as JSON."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from flowsim.circuit.formula import brief, finite
from flowsim.circuit.io.json_files import parse_json, shaped_as
from flowsim.circuit.io.pauli_files import parse_pauli_lines
from flowsim.circuit.io.pauli_sums import PauliParser, Term, check_term_count
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

_QISKIT = re.compile(r"\s*SparsePauliOp\(\s*\[([^]]*)\],\s*coeffs=\[([^]]*)\]\s*\)\s*")
_PYTHON = re.compile(r"\s*[\[{]\s*\(?'")
_JSON = re.compile(r'\s*(?:\{\s*"|\[\s*(?:\{|\[\s*"))')
_COMMENTS = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_RESPELLED = (
    (r"\A(\s*)QubitOperator:", r"\1"),
    (r"\b(?:Pauli([XYZ])|(I)dentity)\(wires=\[([0-9, ]*)\]\)", r"\1\2(\3)"),
    (r"\bI\((?:[0-9]*|\[[0-9, ]*\])\)", "I"),
    (r"\[I[0-9]+\]", "[]"),
    (r"(?<=[)I]) *@ *(?=[IXYZ(])", " "),
    (r"(?s)\A(\s*)\((\n.*\n)\)\s*\Z", r"\1\2"),
)
"""OpenFermion's first line; and PennyLane's names, identities, products and outer brackets."""
_LABELS = ("label", "labels", "pauli", "paulis", "string", "term", "terms")
_COEFFICIENTS = ("coeff", "coeffs", "coefficient", "coefficients", "weight", "weights")
_JSON_HELP = 'write a mapping of strings to numbers, as in `{"Z0 Z1": 0.5, "X2": -1}`'


def parse_operator(text: str, file: str | None, parser: PauliParser) -> list[Term]:
    """Findings are placed in `file`, if there is one."""
    bare = _COMMENTS.sub("", text) if "#" in text else text
    if bare.lstrip().startswith("SparsePauliOp("):
        with shaped_as("a printed SparsePauliOp", file, Code.OBSERVABLE, "save `print(operator)` whole"):
            return _terms(_printed(bare, file), PauliParser(parser.names, parser.qubits, True))
    if _PYTHON.match(bare) or _JSON.match(bare) or (file or "").lower().endswith(".json"):
        check_term_count(bare.count(",") // 8)
        with shaped_as("a Pauli sum", file, Code.OBSERVABLE, _JSON_HELP):
            data = _literal(bare) if _PYTHON.match(bare) else parse_json(bare, file or "", Code.OBSERVABLE)
            return _terms(_pairs(data), parser)
    for pattern, plain in _RESPELLED:
        text = re.sub(pattern, plain, text)
    if re.search(r"[XYZ]\(q\(", text) and parser.names.form("q") is None:
        text = re.sub(r"\(q\(([0-9]+)\)\)", r"(\1)", text)
    if named := re.search(r"[XYZ]\((?:q\([0-9]+, *[0-9]+\)|'[^']*')\)", text):
        place = Place(file, text.count("\n", 0, named.start()) + 1) if file else None
        message = f"`{brief(named[0])}` does not say which of the circuit's qubits it acts on"
        raise ConfigError.of(Code.OBSERVABLE, message, place, "map the qubits or wires to numbers first")
    return parse_pauli_lines(text, file, parser) if file or "\n" in text.strip() else parser.read(text)


def _printed(text: str, file: str | None) -> Iterator[tuple[str, complex]]:
    if "..." in text:
        message, help = (
            "NumPy left out some of the terms as it printed them",
            "save `print(operator.to_list())` instead",
        )
        raise ConfigError.of(Code.OBSERVABLE, message, Place(file) if file else None, help)
    if not (printed := _QISKIT.fullmatch(text)):
        raise ValueError("it is not one list of labels and one of numbers")
    check_term_count(printed[1].count(","))
    labels, numbers = ("".join(part.split()).split(",") for part in printed.groups())
    return zip((label.strip("'\"") for label in labels), map(complex, numbers), strict=True)


def _literal(text: str) -> Any:
    """Nothing is run: only numbers, texts and brackets are read."""
    try:
        return ast.literal_eval(re.sub(r"np\.\w+(?=\()", "", text.strip()))
    except (SyntaxError, MemoryError, RecursionError):
        raise ValueError("its brackets or quotes do not match") from None


def _field(data: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((data[name] for name in names if name in data), None)


def _pairs(data: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict) and data.get("cirq_type") == "PauliSum":
        yield from (
            (" ".join(map(_cirq_factor, factors)) or "I", number) for factors, number in data["items"]
        )
    elif isinstance(data, dict) and (listed := _field(data, _LABELS)) is not None:
        if left := [key for key in data if key not in _LABELS + _COEFFICIENTS]:
            raise ValueError(f"`{left[0]}` is neither the strings nor their coefficients")
        numbers = _field(data, _COEFFICIENTS)
        if isinstance(listed, str):
            yield listed, numbers
        else:
            yield from _pairs(listed) if numbers is None else zip(listed, numbers, strict=True)
    elif isinstance(data, dict):
        yield from data.items()
    else:
        yield from (
            pair for item in data for pair in (_pairs(item) if isinstance(item, dict) else [_pair(*item)])
        )


def _pair(label: str, *rest: Any) -> tuple[str, Any]:
    """Between the two, `to_sparse_list` has the qubits."""
    if len(rest) == 2:
        label = " ".join(f"{letter}{qubit}" for letter, qubit in zip(label, rest[0], strict=True)) or "I"
    (number,) = rest[len(rest) == 2 :]
    return label, number


def _cirq_factor(factor: Any) -> str:
    qubit, gate = factor
    if qubit["cirq_type"] != "LineQubit":
        raise ValueError("only a LineQubit says which of the circuit's qubits it is")
    return f"{gate['cirq_type'].removeprefix('_Pauli')}{qubit['x']}"


def _real(number: Any) -> float:
    if isinstance(number, bool) or number is None:
        raise ValueError("a coefficient is no number")
    parts = (number["real"], number.get("imag", 0)) if isinstance(number, dict) else number
    value = complex(*parts) if isinstance(parts, list | tuple) and len(parts) == 2 else complex(parts)
    if abs(value.imag) > 1e-14:
        help = "an observable is Hermitian: give each Pauli string a real coefficient"
        raise ConfigError.of(Code.OBSERVABLE, "a coefficient has an imaginary part", help=help)
    return finite(value.real)


def _terms(pairs: Iterator[tuple[str, Any]], parser: PauliParser) -> list[Term]:
    terms: list[Term] = []
    for label, number in pairs:
        if not re.fullmatch(r"(?:[IXYZ](?:_?[0-9]+)?[ *]*)*", label := label.strip().upper()):
            raise ValueError(f"`{label}` is not one Pauli string")
        terms.append((_real(number), parser.read(label or "I")[0][1]))
        check_term_count(len(terms))
    if not terms:
        raise ValueError("it holds no terms")
    return terms
