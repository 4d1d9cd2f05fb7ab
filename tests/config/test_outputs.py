import math

import numpy as np
import pytest

from flowsim.circuit.operations import Channel
from flowsim.codes import Code
from flowsim.config.point import Share
from tests.config.support import GHZ, error, findings, load, marked, point, terms, with_gates

MEASURED = with_gates("snapshot: early, measure: [0, 1], snapshot: late", 3)


def request(folder, output, circuit=GHZ, *overrides):
    return point(folder, f"{circuit}outputs: {{o: {output}}}", *overrides).outputs["o"]


def test_the_default_output_is_1024_shots(tmp_path):
    ((name, counts),) = point(tmp_path, GHZ).outputs.items()
    assert (name, counts.shots, counts.qubits, counts.bits) == ("counts", 1024, (0, 1, 2), None)


@pytest.mark.parametrize(
    ("options", "qubits", "bits"),
    [
        ("", None, (0, 1, 2)),
        (", qubits: [2, 0]", (2, 0), None),
        (", bits: 1", None, (1,)),
        (", at: late", None, (0, 1, 2)),
        (", at: early", (0, 1, 2), None),
    ],
)
def test_the_measured_bits(tmp_path, options, qubits, bits):
    counts = request(tmp_path, f"{{counts: 1e3{options}}}", MEASURED)
    assert (counts.shots, counts.qubits, counts.bits) == (1000, qubits, bits)


def test_bitstrings_keep_their_zeros_and_follow_the_bit_order(tmp_path):
    output = '{amplitudes: [001, 110, "011", 001]}'
    assert request(tmp_path, output).bitstrings == ("001", "110", "011")
    assert request(tmp_path, output, GHZ, "bit_order=zero_right").bitstrings == ("100", "011", "110")
    assert request(tmp_path, "{probabilities: ALL}").bitstrings is None


def test_named_observables(tmp_path):
    assert [terms(each) for each in request(tmp_path, "{expectation: {each: x}}").observables] == [
        {f"X{qubit}": 1} for qubit in range(3)
    ]
    (mean,) = request(tmp_path, "{expectation: {mean: Z}}").observables
    assert terms(mean) == {f"Z{qubit}": 1 / 3 for qubit in range(3)}
    (cut,) = request(tmp_path, "{expectation: MaxCut}", GHZ, "circuit.edges=[[0, 1, 3], [2, 1]]").observables
    assert terms(cut) == {"I": 2, "Z0 Z1": -1.5, "Z1 Z2": -0.5}


@pytest.mark.parametrize(
    ("output", "code", "text"),
    [
        ("{count: 5}", Code.UNKNOWN_KEY, "count"),
        ("{at: x}", Code.MISSING_KEY, "o"),
        ("{counts: 5, state: true}", Code.CONFLICT, "state"),
        ("{counts: 0}", Code.VALUE, "0"),
        ("{counts: 1.5}", Code.VALUE, "1.5"),
        ("{counts: 5, bits: [0]}", Code.BITSTRING, "0"),
        ("{counts: 5, qubits: [0, 3]}", Code.QUBIT, "3"),
        ("{counts: 5, at: x}", Code.UNKNOWN_NAME, "x"),
        ("{probabilities: [000, 01]}", Code.BITSTRING, "01"),
        ("{probabilities: [000], qubits: [0]}", Code.BITSTRING, "000"),
        ("{amplitudes: [012]}", Code.BITSTRING, "012"),
        ("{entropy: [1, 1]}", Code.QUBIT, "1"),
        ("{expectation: Z3}", Code.OBSERVABLE, "Z3"),
        ("{expectation: Z0, qubits: [0]}", Code.CONFLICT, "qubits"),
        ("{expectation: maxcut}", Code.MISSING_KEY, "expectation"),
        ("{expectation: max_cut}", Code.OBSERVABLE, "max_cut"),
        ("{expectation: {file: h.paulis}}", Code.FILE, "h.paulis"),
        ("{state: false}", Code.VALUE, "false"),
    ],
)
def test_a_bad_request_is_reported_once(tmp_path, output, code, text):
    finding = error(tmp_path, f"{GHZ}outputs: {{o: {output}}}\nexpect: {{o: {{value: 1}}}}")
    assert (finding.code, marked(finding)) == (code, text)


CHECKED = GHZ + "outputs: {z: {expectation: Z0}, each: {expectation: {each: Z}}, a: {amplitudes: [001]}}\n"


def test_checks_are_worked_out_for_each_point(tmp_path):
    rest = (
        "sweep: {t: [1, 2]}\nexpect: {z: {value: cos(t), atol: 1e-9, max: t}, each: {values: [[1, 2, t], 0]}}"
    )
    first, second = (each.checks for each in load(tmp_path, CHECKED + rest).points)
    assert (first[0].value, first[0].atol, first[0].rtol) == (math.cos(1), 1e-9, None)
    assert (second[0].value, second[0].maximum) == (math.cos(2), 2)
    assert (first[1].value, second[1].value) == ([1, 2, 1], 0)
    assert (first[0].at({"t": 0}).value, first[0].at({"t": 0}).maximum) == (1, 0)


@pytest.mark.parametrize("amplitude", ["[0, 0.5]", "0.5j", "i/2"])
def test_an_expected_amplitude_is_a_pair(tmp_path, amplitude):
    (check,) = point(tmp_path, f"{CHECKED}expect: {{a: {{value: {{001: {amplitude}}}}}}}").checks
    assert check.value == {"001": [0, 0.5]}


@pytest.mark.parametrize(
    ("entry", "text", "words"),
    [
        ("zz: {value: 1}", "zz", "did you mean `z`"),
        ("z: {atol: 1}", "z", "needs `value`"),
        ("z: {values: [1, 2]}", "values", "1 point"),
        ("z: {value: [1]}", "[1]", "a number"),
        ("z: {value: 1, atol: -1}", "-1", "at least 0"),
        ("z: {min: 2, max: 1}", "2", "above"),
        ("each: {value: [1, 2]}", "[1, 2]", "list of 3"),
        ("a: {value: {100: 1}}", "100", "does not ask"),
        ("a: {value: {01: 1}}", "01", "2 bits"),
    ],
)
def test_a_bad_check_is_pointed_at(tmp_path, entry, text, words):
    finding = error(tmp_path, f"{CHECKED}expect: {{{entry}}}")
    assert marked(finding) == text
    assert words in str(finding)


def test_a_tolerance_finer_than_the_precision_is_warned_of(tmp_path):
    text = CHECKED + "expect: {z: {value: 0, atol: 1e-10}}"
    assert not load(tmp_path, text).warnings
    (warning,) = load(tmp_path, text, "precision=single").warnings
    assert (warning.code, marked(warning)) == (Code.TOLERANCE, "1e-10")


def test_options_are_warned_of_only_if_every_point_ignores_them(tmp_path):
    text = GHZ + "method: statevector\nmps: {max_bond: 4}\n"
    (warning,) = load(tmp_path, text).warnings
    assert (warning.code, marked(warning)) == (Code.IGNORED_OPTION, "mps")
    assert not load(tmp_path, text + "sweep: {method: [statevector, mps]}").warnings


def channels(folder, rule):
    operations = point(folder, f"{GHZ}noise: [{rule}]").circuit.operations
    return [operation for operation in operations if isinstance(operation, Channel)]


def test_noise_follows_the_gates_it_names(tmp_path):
    assert [each.qubits for each in channels(tmp_path, "{after: CNOT, depolarizing: 0.1}")] == [
        (0, 1),
        (1, 2),
    ]
    rule = "{after: [h, cx], qubits: [0, 1], amplitude_damping: 0.1}"
    assert [each.qubits for each in channels(tmp_path, rule)] == [(0,), (0,), (1,)]
    circuit = point(tmp_path, GHZ + "noise: [{readout: [0.1, 0.2], qubits: 1}]").circuit
    assert circuit.readout == ((0, 0), (0.1, 0.2), (0, 0))


def test_thermal_times_may_have_units(tmp_path):
    (bare,) = channels(tmp_path, "{after: h, thermal: {t1: 50, t2: 70, duration: 0.1}}")
    (units,) = channels(tmp_path, "{after: h, thermal: {t1: 50 us, t2: 0.07ms, duration: 100 ns}}")
    assert np.allclose(bare.kraus, units.kraus, atol=1e-14)


def test_kraus_operators_follow_their_order(tmp_path):
    flip = np.array([[0, 1], [1, 0]])
    np.save(tmp_path / "k.npy", [np.kron(flip, np.eye(2))])
    textbook = channels(tmp_path, "{after: cx, kraus: k.npy, order: textbook}")[0]
    assert np.allclose(textbook.kraus[0], np.kron(np.eye(2), flip))
    (written,) = channels(tmp_path, "{after: h, kraus: [[[0.6, 0], [0, 0.6]], [[0, -0.8j], [0.8j, 0]]]}")
    assert np.allclose(written.kraus[1], [[0, -0.8j], [0.8j, 0]])


@pytest.mark.parametrize(
    ("rule", "code", "text"),
    [
        ("{after: cz, bit_flip: 0.1}", Code.NOISE_UNMATCHED, "cz"),
        ("{after: h, bit_flip: 2}", Code.CHANNEL, "2"),
        ("{after: h, depolarising: 0.1}", Code.UNKNOWN_KEY, "depolarising"),
        ("{after: h, bit_flip: 0.1, phase_flip: 0.1}", Code.CONFLICT, "phase_flip"),
        ("{bit_flip: 0.1}", Code.MISSING_KEY, "{bit_flip: 0.1}"),
        ("{after: h, readout: 0.1}", Code.CONFLICT, "after"),
        ("{readout: [0.1]}", Code.CHANNEL, "[0.1]"),
        ("{after: h, kraus: [[[1, 0], [0, 0]]]}", Code.CHANNEL, "[[[1, 0], [0, 0]]]"),
        (
            "{after: h, thermal: {t1: 1 us, t2: 1, duration: 1}}",
            Code.CHANNEL,
            "{t1: 1 us, t2: 1, duration: 1}",
        ),
    ],
)
def test_a_bad_noise_rule_is_pointed_at(tmp_path, rule, code, text):
    finding = error(tmp_path, f"{GHZ}noise: [{rule}]")
    assert (finding.code, marked(finding)) == (code, text)


@pytest.mark.parametrize(
    ("text", "size"),
    [("8 GiB", 8 << 30), ("8GB", 8 * 10**9), ("1.5 mib", 3 << 19), ("1e9", 10**9), ("80%", Share(0.8))],
)
def test_sizes(tmp_path, text, size):
    assert point(tmp_path, GHZ, f"budget.workspace={text}").budget.workspace == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30 min", 1800), ("2h", 7200), ("1h30min", 5400), ("1-01:00:30", 90030), ("0.5", 0.5)],
)
def test_times(tmp_path, text, seconds):
    assert point(tmp_path, GHZ, f"budget.time={text}").budget.seconds == seconds


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("host_memory: 8", "no unit"),
        ("host_memory: 8G", "8 GiB"),
        ("host_memory: 1,5 GiB", "decimal comma"),
        ("host_memory: 120%", "at most 100%"),
        ("host_memory: -1 GiB", "at least 0"),
        ("time: 12:30", "hours or minutes"),
        ("time: 0 s", "no time"),
    ],
)
def test_an_ambiguous_quantity_is_refused(tmp_path, setting, words):
    assert words in str(error(tmp_path, f"{GHZ}budget:\n  {setting}\n"))


def test_all_findings_come_at_once_in_order(tmp_path):
    text = """
        parameters: {gama: 1}
        circuit:
          qubits: 2
          gates:
            - hadamard: 0
            - {rx: 2, params: 1}
        noise: [{after: [rx], bit_flip: 0.1}, {after: cz, bit_flip: 0.1}]
        outputs:
          z: {expectation: Z5}
        expect: {energy: {value: 1}}
        methd: mps
        precision: half
        """
    found = findings(tmp_path, text)
    assert [marked(each) for each in found] == [
        "gama",
        "hadamard",
        "2",
        "cz",
        "Z5",
        "energy",
        "methd",
        "half",
    ]
    assert str(found[6]).removeprefix(str(tmp_path)) == (
        "/config.yaml:11:1: error[C004] a config has no key `methd`\n"
        "  11 | methd: mps\n"
        "     | ^^^^^\n"
        "  help: did you mean `method`?"
    )


@pytest.mark.parametrize(("name", "help"), [("hh", "did you mean `h`?"), ("measure", "readout")])
def test_a_wrong_name_beside_one_that_matches_is_refused(tmp_path, name, help):
    finding = error(tmp_path, GHZ + f"noise: [{{after: [cx, cz, {name}], bit_flip: 0.1}}]")
    assert finding.code in (Code.UNKNOWN_GATE, Code.NOISE_UNMATCHED) and help in finding.help


def test_depth_is_not_warned_of_if_one_swept_generator_takes_it(tmp_path):
    text = "circuit: {generator: ghz, qubits: 2, depth: 2}\n"
    assert [warning.code for warning in load(tmp_path, text).warnings] == [Code.IGNORED_OPTION]
    assert not load(tmp_path, text + "sweep: {circuit.generator: [ghz, brickwork]}").warnings
