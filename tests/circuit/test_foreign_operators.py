"""Hamiltonians and graphs as other libraries hold, print and save them."""

import json
import random

import cirq
import h5py
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparseObservable, SparsePauliOp

import flowsim
from flowsim.circuit.io.graph_files import parse_graph
from flowsim.circuit.io.objects import MemoryFile

CIRCUIT = {
    "qubits": 3,
    "gates": [{"ry": "all", "params": [0.3, 0.9, 1.4]}, {"cx": "chain"}, {"rx": "all", "params": 0.5}],
}
PLAIN = "-1.25 + 0.5 Z0 - 0.75 Z1 X2 + 0.125 Y0 Y2"
QISKIT = SparsePauliOp(["III", "IIZ", "XZI", "YIY"], [-1.25, 0.5, -0.75, 0.125])
PENNYLANE = qml.Hamiltonian(
    [-1.25, 0.5, -0.75, 0.125], [qml.I(2), qml.Z(0), qml.Z(1) @ qml.X(2), qml.Y(0) @ qml.Y(2)]
)
_A, _B, _C = cirq.LineQubit.range(3)
CIRQ = -1.25 + 0.5 * cirq.Z(_A) - 0.75 * cirq.Z(_B) * cirq.X(_C) + 0.125 * cirq.Y(_A) * cirq.Y(_C)
OPENFERMION = "QubitOperator:\n(-1.25+0j) [] +\n0.5 [Z0] +\n-0.75 [Z1 X2] +\n0.125 [Y0 Y2]"
TEXTS = {
    "qiskit": repr(QISKIT),
    "qiskit's sparse list": repr(QISKIT.to_sparse_list()),
    "pennylane": str(PENNYLANE),
    "pennylane in lines": "(\n    " + str(PENNYLANE).replace(" + ", "\n  + ") + "\n)",
    "pennylane's sentence": str(PENNYLANE.pauli_rep),
    "cirq": str(CIRQ),
    "cirq's json": cirq.to_json(CIRQ),
    "openfermion": OPENFERMION,
    "mapping": json.dumps({"": -1.25, "Z0": [0.5, 0], "Z1 X2": "-0.75", "Y0Y2": {"real": 0.125, "imag": 0}}),
    "records": json.dumps(
        [
            {"label": label, "coeff": own}
            for label, own in (("I", -1.25), ("Z0", 0.5), ("Z1 X2", -0.75), ("Y0 Y2", 0.125))
        ]
    ),
}


def mean(observable, **keys):
    return flowsim.evaluate({"circuit": CIRCUIT, "outputs": {"o": {"expectation": observable}}} | keys)[
        "o"
    ].value[0]


def in_file(content):
    return {"file": MemoryFile("file", "h.txt", content if isinstance(content, bytes) else content.encode())}


@pytest.mark.parametrize("bit_order", [None, "zero_left", "zero_right"])
@pytest.mark.parametrize("name", TEXTS)
def test_a_format_keeps_its_own_order_of_qubits(name, bit_order):
    assert mean(in_file(TEXTS[name]), bit_order=bit_order) == pytest.approx(mean(PLAIN), abs=1e-14)


@pytest.mark.parametrize(
    "operator",
    [QISKIT, SparseObservable(QISKIT), PENNYLANE, PENNYLANE.pauli_rep, CIRQ],
    ids=lambda one: type(one).__name__,
)
def test_an_object_stands_wherever_an_observable_does(operator):
    assert mean(operator) == pytest.approx(mean(PLAIN), abs=1e-14)
    assert mean("energy", observables={"energy": operator}) == pytest.approx(mean(PLAIN), abs=1e-14)


def test_a_list_of_labels_needs_a_bit_order():
    with pytest.raises(flowsim.ConfigError, match="bit_order"):
        mean(in_file(repr(QISKIT.to_list())))
    assert mean(in_file(repr(QISKIT.to_list())), bit_order="zero_right") == pytest.approx(mean(PLAIN))


@pytest.mark.parametrize(
    ("observable", "words"),
    [
        (SparsePauliOp("ZI"), "covers 2 of the circuit's 3"),
        (SparsePauliOp("ZII", 1j), "imaginary"),
        (qml.Z("a"), "does not say which"),
        (in_file(repr(SparsePauliOp(["ZII"] * 1200, np.arange(1200)))), "left out"),
        (in_file(str(cirq.X(cirq.GridQubit(0, 1)) + 1)), "does not say which"),
        (in_file("FermionOperator:\n1.0 [0^ 1]"), "jordan_wigner"),
        (in_file(b"\x80\x04abc"), "pickle"),
        (in_file('{"Z0": 1, "Z0": 2}'), "twice"),
        (in_file("[('Z0', __import__('os'))]"), "not a Pauli sum"),
    ],
)
def test_what_would_be_a_guess_is_refused(observable, words):
    with pytest.raises(flowsim.ConfigError, match=words):
        mean(observable)


def test_a_dataset_of_an_hdf5_file_is_chosen_by_name_and_no_link_is_followed(tmp_path):
    with h5py.File(path := tmp_path / "h.hdf5", "w") as file:
        file["a/ham_JW"], file["other"] = OPENFERMION.partition("\n")[2], "1.0 [Z0]"
        file["link"] = h5py.ExternalLink(str(path), "other")
    assert mean({"file": path, "dataset": "/a/ham_JW"}) == pytest.approx(mean(PLAIN))
    for dataset in (None, "link"):
        with pytest.raises(flowsim.ConfigError, match=r"`dataset`: a/ham_JW, other$"):
            mean({"file": path, "dataset": dataset})


def test_written_operators_read_back():
    rng = np.random.default_rng(0)
    for _ in range(30):
        labels = ["".join(rng.choice(list("IXYZ"), 3)) for _ in range(rng.integers(1, 6))]
        operator = SparsePauliOp(labels, rng.normal(size=len(labels)) * 10.0 ** rng.integers(-9, 9))
        for written in (
            operator,
            in_file(json.dumps([[label, own.real] for label, own in operator.to_list()])),
        ):
            config = {
                "circuit": CIRCUIT,
                "outputs": {"o": {"expectation": written}},
                "bit_order": "zero_right",
            }
            (read,) = flowsim.load(config).points[0].outputs["o"].observables
            letters = [
                "".join(dict(one.factors()).get(qubit, "I") for qubit in (2, 1, 0)) for one in read.strings
            ]
            assert letters == labels and list(read.coefficients) == list(operator.coeffs.real)


GRAPH = nx.Graph([(3, 1, {"weight": 2.5}), (0, 1, {"weight": -1.0}), (2, 3, {"weight": 1.0})])
GRAPHS = {
    "gset": "4 3\n4 2 2.5\n1 2 -1\n3 4 1\n",
    "dimacs": "c both ways\np edge 4 4\ne 4 2 2.5\ne 2 4 2.5\ne 1 2 -1\ne 3 4\n",
    "gml": "\n".join(nx.generate_gml(GRAPH)),
    "graphml": "\n".join(nx.generate_graphml(GRAPH)),
    "node-link": json.dumps(nx.node_link_data(GRAPH, edges="links")),
    "adjacency": json.dumps(nx.adjacency_data(GRAPH)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_keeps_its_nodes_and_weights(name):
    edges = parse_graph(GRAPHS[name].encode(), "g", 4)
    assert sorted((*sorted(edge[:2]), edge.weight) for edge in edges) == [(0, 1, -1), (1, 3, 2.5), (2, 3, 1)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3 2\n1 2\n2 3\n", "may give the numbers"),
        ("p edge 4 3\ne 1 2\n", "cut short"),
        ("9\n0 1\n", "9 nodes"),
    ],
)
def test_a_doubtful_graph_is_refused(text, words):
    with pytest.raises(flowsim.ConfigError, match=words):
        parse_graph(text.encode(), "g", 4)


@pytest.mark.parametrize("name", [*TEXTS, *GRAPHS])
def test_a_damaged_file_is_read_or_gives_a_located_error(name):
    rng, refusals = random.Random(5), 0
    for _ in range(80):
        letters = list(TEXTS.get(name) or GRAPHS[name])
        for _ in range(rng.randint(1, 2)):
            letters[rng.randrange(len(letters))] = rng.choice([*"09-'\"[](){},:<> \nZ\0", ""])
        file = MemoryFile("edges" if name in GRAPHS else "file", "f", "".join(letters).encode())
        keys = {"circuit": CIRCUIT | {"qubits": 4, "edges": file, "gates": [{"h": 0}]}}
        try:
            flowsim.load(
                keys
                if name in GRAPHS
                else {"circuit": CIRCUIT, "outputs": {"o": {"expectation": {"file": file}}}}
            )
        except flowsim.ConfigError as error:
            assert error.diagnostics and all(finding.place for finding in error.diagnostics)
            refusals += 1
    assert refusals


def test_a_sweep_over_circuits_is_archived_and_shows_itself(tmp_path):
    from tests.commands import flowsim as command

    circuits = [QuantumCircuit(1) for _ in range(3)]
    for number, circuit in enumerate(circuits):
        circuit.ry(number, 0)
    config = {"sweep": {"circuit": circuits}, "outputs": {"z": {"expectation": SparsePauliOp("Z")}}}
    archive = flowsim.run(config | {"description": '"><script>'}, out=tmp_path / "run")
    assert archive.values("z") == pytest.approx(np.cos(range(3)))
    assert archive._repr_html_().count("<") == 2 and "svg" in archive._repr_html_()
    command("reproduce", tmp_path / "run", expect=0)
