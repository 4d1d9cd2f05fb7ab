"""Which format a file has, by its extension or a plain signature; and advice on those that are not read."""

import re
from pathlib import Path

from flowsim.codes import Code
from flowsim.errors import ConfigError

CIRCUIT_FORMATS = ("qasm", "qpy", "stim", "qsim", "cirq")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_EXTENSIONS = {
    ".qasm": "qasm",
    ".qasm2": "qasm",
    ".qasm3": "qasm",
    ".qpy": "qpy",
    ".stim": "stim",
    ".qsim": "qsim",
}
_START = rb"\A(?:\xef\xbb\xbf)?(?:\s|(?://|#)[^\r\n]*+|/\*.*?\*/)*+"
_SIGNATURES = {
    "qpy": rb"\AQISKIT",
    "qasm": _START + rb"(?:OPENQASM|include|qreg|qubit)\b",
    "qsim": _START + rb"[0-9]+[ \t]*[\r\n]\s*[0-9]+[ \t]+[a-z]",
    "cirq": rb'"cirq_type"\s*:',
}
_UNPACK = "unpack it, and name the file inside"
_PACKED = (
    ("a zip archive", "", rb"\APK\x03\x04", _UNPACK),
    ("compressed", "", rb"\A(?:\x1f\x8b|BZh[1-9]|\xfd7zXZ)", _UNPACK),
    (
        "a Python pickle",
        ".pkl .pickle",
        rb"\A\x80[\x02-\x05]",
        "that could run code: if you trust it, load it in Python and pass the object to `flowsim.run`",
    ),
)
_OTHER_CIRCUITS = (
    *_PACKED,
    (
        "a Quil program",
        ".quil",
        _START + rb"(?:DECLARE|DEFGATE)\s",
        "convert it with Cirq's `circuit_from_quil` and `to_json`",
    ),
    ("a QIR program", ".ll .bc", rb"\ABC\xc0\xde|__quantum__qis__", "export the circuit as OpenQASM instead"),
    ("a Q# program", ".qs", rb"(?!)", "export the circuit as OpenQASM instead"),
    (
        "a Python program",
        ".py .ipynb",
        rb"(?!)",
        "pass its circuit to `flowsim.run`, or save it with `qiskit.qpy.dump`",
    ),
    ("a detector error model", ".dem", rb"(?!)", "name the Stim circuit that it came from"),
    (
        "Braket's JSON",
        "",
        rb'"braketSchemaHeader"',
        "save `circuit.to_ir('OPENQASM').source` as a .qasm file",
    ),
    (
        "pytket's JSON",
        "",
        rb'"commands"\s*:|"implicit_permutation"',
        "write it with `pytket.qasm.circuit_to_qasm`",
    ),
    ("a Qobj", "", rb'"qobj_id"', "save its circuits with `qiskit.qpy.dump`"),
    ("IonQ's JSON", "", rb'"gate"\s*:\s*"\w+"[^{}]*"targets?"', "export the circuit as OpenQASM instead"),
)
_MAP_IT = "map it to qubits, as `openfermion.jordan_wigner` does, and save the text of that"
_OTHER_HAMILTONIANS = (
    *_PACKED,
    (
        "a fermionic operator",
        "",
        rb"\A\W*(?:Fermion|Boson|Quad|Majorana)(?:Operator|icOp)|\[[0-9]+\^ ",
        _MAP_IT,
    ),
    ("an FCIDUMP", "", rb"\A\s*&FCI\b", _MAP_IT),
    ("OpenFermion's binary format", "", rb"\A[\xa9)]\x02.{2}\w+Operator", "save it with `plain_text=True`"),
    ("a NumPy array", "", rb"\A\x93NUMPY", "print `SparsePauliOp.from_operator(matrix)` into a file"),
)
_OTHER_GRAPHS = (
    *_PACKED,
    ("GEXF", ".gexf", rb"<gexf\b", "read it with NetworkX, and save it with `write_weighted_edgelist`"),
    (
        "Graphviz's DOT",
        ".dot .gv",
        rb"\A\s*(?:strict\s+)?(?:di)?graph\s[^[]*\{",
        "read it with NetworkX, and save it with `write_weighted_edgelist`",
    ),
    (
        "a Matrix Market matrix",
        ".mtx",
        rb"\A%%MatrixMarket",
        "read it with `scipy.io.mmread`, and save a line for each edge, counted from 0",
    ),
    (
        "Pajek's format",
        "",
        rb"(?i)\A\s*\*(?:vertices|network)",
        "read it with NetworkX, and save it with `write_weighted_edgelist`",
    ),
    (
        "an adjacency list",
        ".adjlist",
        rb"(?!)",
        "read it with NetworkX, and save it with `write_weighted_edgelist`",
    ),
)
_OTHERS = {"circuit": _OTHER_CIRCUITS, "observable": _OTHER_HAMILTONIANS, "graph": _OTHER_GRAPHS}
_HEAD = 1 << 16


def refuse_unread(kind: str, content: bytes, file: str) -> None:
    """Raises ConfigError for a `circuit`, `observable` or `graph` in a format that is known but not read."""
    for name, extensions, signature, help in _OTHERS[kind]:
        if Path(file).suffix.lower() in extensions.split() or re.search(
            signature, content[:_HEAD], re.DOTALL
        ):
            raise ConfigError.of(Code.FILE, f"`{file}` is {name}, which flowsim does not read", help=help)


def circuit_format(content: bytes, file: str) -> str:
    if known := _EXTENSIONS.get(Path(file).suffix.lower()):
        return known
    for name, signature in _SIGNATURES.items():
        if Path(file).suffix.lower() not in (".py", ".ipynb") and re.search(
            signature, content[:_HEAD], re.DOTALL
        ):
            return name
    refuse_unread("circuit", content, file)
    message = f"neither the name of `{file}` nor its first line tells its format"
    raise ConfigError.of(Code.FILE, message, help=f"add `format` with one of {', '.join(CIRCUIT_FORMATS)}")


def refuse_other_than_qasm(content: bytes, file: str) -> None:
    """For a file that is named as OpenQASM."""
    if re.search(_SIGNATURES["qasm"], content[:_HEAD], re.DOTALL):
        return
    signed = (
        name for name, signature in _SIGNATURES.items() if re.search(signature, content[:_HEAD], re.DOTALL)
    )
    if (format := next(signed, _EXTENSIONS.get(Path(file).suffix.lower(), "qasm"))) != "qasm":
        help = f"write `circuit: {{file: {Path(file).name}, format: {format}}}`"
        raise ConfigError.of(Code.FILE, f"`{file}` is in the format `{format}`, not OpenQASM", help=help)
    refuse_unread("circuit", content, file)
