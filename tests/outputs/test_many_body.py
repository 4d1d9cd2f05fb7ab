"""Each output of many-body work against a dense oracle, on every method that can give it."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chi2

import flowsim
from flowsim.circuit.gates import PAULI
from flowsim.circuit.operations import Gate
from tests import oracle
from tests.commands import archive_of
from tests.commands import flowsim as command
from tests.many_body import METHODS, all_bitstrings, dense, point_of, renyi, values_of

QUBITS = 5
CLIFFORD = [
    ("h", 0),
    ("cx", 0, 3),
    ("s", 3),
    ("h", 1),
    ("cx", 1, 4),
    ("cz", 3, 4),
    ("h", 4),
    ("cx", 4, 2),
    ("sx", 0),
]
TURNS = [("t", 0), ("h", 0), ("cx", 0, 2), ("t", 2), ("ch", 2, 1), ("sx", 3), ("t", 3), ("cx", 3, 1)]
FLIP = 0.15


class Case:
    """A circuit whose best order is not the written one, with a snapshot before its last gates."""

    def __init__(self, method, noisy):
        self.method, self.noisy = method, noisy
        steps = CLIFFORD + TURNS * (method != "stabilizer")
        items = [{name: list(qubits) if qubits[1:] else qubits[0]} for name, *qubits in steps]
        self.gates = [*items[:-2], {"snapshot": "t"}, *items[-2:], {"id": 3}, {"snapshot": "t"}]
        gates = [Gate(name, tuple(qubits)) for name, *qubits in steps]
        self.vectors = [oracle.final_state(QUBITS, gates[:-2]), oracle.final_state(QUBITS, gates)]
        flipped = oracle.apply_matrix(self.vectors[1], PAULI["X"], [3])
        self.mixtures = [
            [(1, self.vectors[0])],
            [(1 - FLIP * noisy, self.vectors[1]), (FLIP * noisy, flipped)],
        ]

    def reduced(self, turn, qubits=range(QUBITS)):
        return sum(weight * oracle.density_matrix(one, list(qubits)) for weight, one in self.mixtures[turn])

    def mean(self, turn, text):
        return np.trace(self.reduced(turn) @ dense([(1, text)], QUBITS)).real

    def check(self, output, expected, **keys):
        """At both passes of the snapshot, and at the end."""
        config = {
            "circuit": {"qubits": QUBITS, "gates": self.gates},
            "noise": [{"after": "id", "bit_flip": FLIP}] * self.noisy,
            "outputs": {"series": {**output, "at": "t"}, "end": output},
            "method": self.method,
            "device": "cpu",
        }
        found = flowsim.evaluate(config | keys)
        for name, wanted in (("series", [expected(0), expected(1)]), ("end", expected(1))):
            column = found[name]
            is_sampled = "shots" in output or (self.noisy and self.method in ("statevector", "mps"))
            assert column.value[0].shape == np.shape(wanted)
            assert (
                column.accuracy == "sampled"
                if is_sampled
                else column.accuracy == "exact" or self.method == "stabilizer"
            )
            allowed = 1e-7 + (5 * column.stderr[0] if column.accuracy == "sampled" else 0)
            assert np.all(allowed < 0.6) and np.all(np.abs(column.value[0] - wanted) <= allowed)


@pytest.fixture(
    params=[(method, noisy) for method in (*METHODS, "stabilizer") for noisy in (False, True)], ids=str
)
def case(request):
    return Case(*request.param)


@pytest.mark.parametrize(
    ("letters", "connected", "qubits"),
    [("ZZ", False, None), ("XY", True, [4, 0, 3]), ("yy", True, None), ("ZX", False, [2])],
)
def test_correlations(case, letters, connected, qubits):
    a, b = letters.upper()

    def expected(turn):
        def entry(i, j):
            both = float(a == b) if i == j else case.mean(turn, f"{a}{i} {b}{j}")
            return both - connected * case.mean(turn, f"{a}{i}") * case.mean(turn, f"{b}{j}")

        return [[entry(i, j) for j in qubits or range(QUBITS)] for i in qubits or range(QUBITS)]

    case.check({"correlations": letters, "connected": connected, "qubits": qubits}, expected)


@pytest.mark.parametrize("shots", [None, 4000])
def test_lists_of_observables_exactly_and_from_shots(case, shots):
    items = ["Y0 Y3 Z4 - 0.5 X1 X2 + 2", {"mean": "z"}, {"observable": "pairs"}, "pairs"]

    def expected(turn):
        pairs = sum(case.mean(turn, f"Z{i} Z{i + 1}") for i in range(QUBITS - 1))
        first = case.mean(turn, "Y0 Y3 Z4") - 0.5 * case.mean(turn, "X1 X2") + 2
        return [first, np.mean([case.mean(turn, f"Z{i}") for i in range(QUBITS)]), pairs, pairs]

    observables = {"pairs": {"sum": "Z(i) Z(j)", "over": "chain"}}
    case.check(
        {"expectation": items} | ({"shots": shots} if shots else {}), expected, observables=observables
    )


@pytest.mark.parametrize("qubits", [[3], [3, 0], [1, 4, 3]])
def test_a_reduced_density_matrix_has_its_first_qubit_lowest(case, qubits):
    case.check({"density_matrix": qubits}, lambda turn: case.reduced(turn, qubits))


@pytest.mark.parametrize("order", [None, 2, 0.9, 1 + 1e-9, 3000, np.inf])
@pytest.mark.parametrize("qubits", ["cuts", [3, 1]])
def test_entropies(case, qubits, order):
    def expected(turn):
        near = {1 + 1e-9: 1, None: 1}.get(order, order)
        sets = [range(cut) for cut in range(1, QUBITS)] if qubits == "cuts" else [qubits]
        densities = [case.reduced(turn, one) for one in sets]
        if order == 3000:
            tops = [np.linalg.eigvalsh(one)[-1] for one in densities]
            sums = [
                ((np.maximum(np.linalg.eigvalsh(one), 0) / top) ** order).sum()
                for one, top in zip(densities, tops, strict=True)
            ]
            found = (np.log2(sums) + order * np.log2(tops)) / (1 - order)
        else:
            found = [renyi(one, near) for one in densities]
        return found if qubits == "cuts" else found[0]

    if case.noisy and case.method in ("statevector", "mps"):
        with pytest.raises(flowsim.ConfigError, match="mixture"):
            case.check({"entropy": qubits, "order": order}, expected)
    else:
        case.check({"entropy": qubits, "order": order}, expected)


def test_an_order_that_magnifies_rounding_is_not_called_exact(tmp_path):
    gates = [
        {"u3": "all", "params": [0.3, 0.4, 0.5]},
        {"cx": "chain"},
        {"inverse": True, "gates": [{"cx": "chain"}]},
    ]
    config = {"circuit": {"qubits": 8, "gates": gates}, "outputs": {"s": {"entropy": "0..3", "order": 0.05}}}
    output = point_of(config, tmp_path).outputs["s"]
    assert output.accuracy == "truncated" and output.error >= output.value


@pytest.mark.parametrize("saved_by", ["statevector", "mps"])
def test_fidelity_with_a_saved_state(case, saved_by, tmp_path):
    gates = [{"ry": "all", "params": 0.9}, {"cx": [[4, 0], [0, 2], [2, 1], [1, 3]]}, {"t": 2}]
    config = {"circuit": {"qubits": QUBITS, "gates": gates}, "outputs": {"psi": {"state": True}}}
    path = tmp_path / "archive" / point_of(config, tmp_path, method=saved_by).outputs["psi"].value
    vector = values_of(config, method="statevector")["psi"]

    def expected(turn):
        return np.vdot(vector, case.reduced(turn) @ vector).real

    if case.method == "stabilizer":
        with pytest.raises(flowsim.ConfigError, match="no amplitudes"):
            case.check({"fidelity": str(path)}, expected)
        return
    case.check({"fidelity": str(path)}, expected)
    start = {"qubits": QUBITS, "initial_state": str(path), "gates": [{"rz": 1, "params": 1.1}]}
    echo = values_of({"circuit": start, "outputs": {"f": {"fidelity": "initial"}}}, method=case.method)["f"]
    turned = oracle.apply_matrix(vector, np.diag([1, np.exp(1.1j)]), [1])
    assert echo == pytest.approx(abs(np.vdot(vector, turned)) ** 2, abs=1e-9)


def test_fidelity_with_all_zeros_sees_no_readout_error(case):
    case.check({"fidelity": "initial"}, lambda turn: case.reduced(turn)[0, 0].real)


@pytest.mark.parametrize("bit_order", ["zero_left", "zero_right"])
def test_xeb_counts_each_sample(case, bit_order, tmp_path):
    samples = np.random.default_rng(0).integers(1 << QUBITS, size=50)
    step = -1 if bit_order == "zero_left" else 1
    (tmp_path / "shots.txt").write_text("".join(f"{format(one, '05b')[::step]}\n" for one in samples))

    def expected(turn):
        return 32 * case.reduced(turn).diagonal().real[samples].mean() - 1

    case.check({"xeb": str(tmp_path / "shots.txt")}, expected, bit_order=bit_order)


@pytest.mark.parametrize("method", ["statevector", "mps"])
def test_amplitudes_from_a_file(method, tmp_path):
    case, texts = Case(method, False), all_bitstrings(QUBITS)[3:20]
    (tmp_path / "bits.json").write_text(json.dumps(Counter(texts * 2)))
    outputs = {"a": {"amplitudes": {"file": str(tmp_path / "bits.json")}}}
    found = values_of(
        {"circuit": {"qubits": QUBITS, "gates": case.gates}, "outputs": outputs}, method=method
    )["a"]
    assert found == pytest.approx({text: case.vectors[1][int(text[::-1], 2)] for text in texts})


@pytest.mark.parametrize("method", ["statevector", "density_matrix", "stabilizer"])
def test_the_standard_error_from_shots_is_their_scatter(method):
    """One error flips both groups, so shots that shared their errors would scatter more than they state."""
    config = {
        "circuit": {"qubits": 2, "gates": [{"h": 0}, {"cx": [0, 1]}, {"id": 0}]},
        "noise": [{"after": "id", "bit_flip": 0.3}, {"readout": [0.02, 0.1]}],
        "outputs": {"h": {"expectation": "Z0 Z1 - Y0 Y1 + 0.2 Z0", "shots": 300}},
        "method": method,
    }
    found = flowsim.evaluate(config, {"seed": np.arange(150)})["h"]
    exact = 2 * (0.88**2 * 0.4) + 0.2 * 0.08
    assert abs(found.value.mean() - exact) < 4 * found.stderr.mean() / np.sqrt(150)
    assert 1e-3 < chi2.cdf((((found.value - exact) / found.stderr) ** 2).sum(), 150) < 1 - 1e-3


def test_light_cones_serve_the_new_outputs_on_a_wide_circuit():
    def found(qubits, middle):
        gates = [
            {"ry": "all", "params": 0.7},
            {"cz": "chain"},
            {"rx": "all", "params": 0.4},
            {"measure": "all"},
        ]
        near = [middle, middle + 1]
        outputs = {
            "rho": {"density_matrix": near},
            "xz": {"correlations": "XZ", "qubits": near, "connected": True},
            "shots": {"expectation": f"X{middle} + Y{middle} Z{middle + 1}", "shots": 10**6},
        }
        return values_of(
            {"circuit": {"qubits": qubits, "gates": gates}, "outputs": outputs}, method="statevector"
        )

    wide, narrow = found(300, 150), found(8, 3)
    for name, atol in (("rho", 1e-12), ("xz", 1e-12), ("shots", 0.01)):
        np.testing.assert_allclose(wide[name], narrow[name], atol=atol)


def test_a_search_can_raise_a_fidelity_or_lower_an_estimate_from_shots():
    config = {"parameters": {"a": 1.0}, "circuit": {"qubits": 1, "gates": [{"ry": 0, "params": "a - 0.3"}]}}
    found = flowsim.evaluate(
        config | {"outputs": {"f": {"fidelity": "initial"}}, "maximize": {"output": "f"}}
    )
    assert found.optimum["a"][0] == pytest.approx(0.3, abs=1e-4)
    outputs = {"z": {"expectation": "-Z0", "shots": 2000}}
    found = flowsim.evaluate(config | {"outputs": outputs, "minimize": {"output": "z"}})
    assert found.optimum["a"][0] == pytest.approx(0.3, abs=0.1)


STUDY = """
parameters: {a: 0}
circuit:
  qubits: 3
  gates: [{h: 0}, {repeat: 2, gates: [{cx: chain}, {rz: 0, params: a}, {snapshot: t}]}]
outputs:
  zz: {correlations: ZZ, qubits: [2, 0], at: t}
  rho: {density_matrix: 0}
  cuts: {entropy: cuts, at: t}
  some: {expectation: [Z0 Z2, Z1]}
  amp: {amplitudes: ["000", "100"]}
sweep: {a: [-0.5, 0.5]}
summaries:
  mean_zz: {mean: zz, over: a}
  mean_rho: {mean: rho, over: a}
  mean_amp: {mean: amp, over: a}
expect:
  zz: {value: [1, [[1, 1], [1, 1]]]}
  rho: {value: [[0.5, [0, 0]], [0, 0.5]]}
  mean_rho: {value: [[0.5, 0], [0, 0.5]]}
  mean_amp: {value: {"000": [cos(0.5)/sqrt(2), 0]}, atol: 1e-12}
  cuts: {value: [[1, 1], 1]}
  some: {value: [1, 1]}
"""


@pytest.mark.slow
def test_matrices_are_checked_summed_up_tabulated_drawn_and_compared(tmp_path):
    archive = archive_of(tmp_path, STUDY)
    rows = command("show", archive, "--csv", expect=0).out
    assert '0,-0.5,zz,1,"[0, 1]",' in rows and ',mean_rho,,"[1, 1]",0.' in rows
    opened = flowsim.open_archive(archive)
    assert opened.to_pandas()["zz[1][0][1]"].tolist() == pytest.approx([1, 1])
    data = opened.to_xarray()
    assert data["zz"].dims == ("a", "zz.t", "zz.row", "zz.column") and data["zz.row"].values.tolist() == [
        2,
        0,
    ]
    assert data["some"].sel({"some.index": "Z1"}).values == pytest.approx([1, 1])
    assert data["mean_rho"].values == pytest.approx(np.eye(2) / 2 + 0j)
    command("report", archive, "--output", tmp_path / "report.html", expect=0)
    page = (tmp_path / "report.html").read_text()
    assert "at pass 1" in page and "row 0" in page and "2×2 matrix" in page
    command("reproduce", archive, expect=0)
    other = archive_of(tmp_path, STUDY.replace("{h: 0}", "{x: 0}"), name="other", expect=4)
    assert "`rho[0][0]`" in command("diff", archive, other, expect=4).out
    alone = command(
        "run",
        tmp_path / "source" / "experiment.yaml",
        "--set",
        "sweep=null",
        "--set",
        "summaries=null",
        "--set",
        "expect=null",
        "--out",
        tmp_path / "alone",
    )
    assert "1 + 0i" in alone.out and "Z0 Z2" in alone.out
