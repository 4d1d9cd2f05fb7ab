"""Outside circuits with known answers, each through `flowsim run` on every method that can hold it."""

import json
import math

import pytest

from flowsim.cli import main
from tests.conftest import SHARED

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference circuits are not here")

CIRCUITS = sorted([*SHARED.glob("cases/*.qasm"), *SHARED.glob("corpus/*/*.qasm")])
REFERENCES = {
    path: json.loads(path.with_suffix(".json").read_text())
    for path in CIRCUITS
    if path.with_suffix(".json").exists()
}
SHOTS = 1000


def methods(reference):
    listed = reference.get("methods") or [reference["method"]]
    return sorted({*listed, "mps"} if reference.get("qubits", math.inf) <= 16 else listed)


def tolerance(path, method):
    """At the default cutoff an MPS drops weights of 1e-16, which are amplitudes of 1e-8."""
    if method == "statevector":
        return 1e-9
    return 1e-8 if path.parent.name == "cases" else 1e-6


def requests(reference):
    strings = reference.get("expectations", ())
    outputs = {f"string_{index}": {"expectation": string} for index, string in enumerate(strings)}
    if "probabilities" in reference:
        outputs["probabilities"] = {"probabilities": list(reference["probabilities"])}
        outputs["counts"] = {"counts": SHOTS}
    if "exact_bit_means" in reference:
        outputs["distribution"] = {"probabilities": "all"}
    if "bit_means" in reference:
        outputs["counts"] = {"counts": SHOTS}
    return outputs


def run(tmp_path, path, **keys):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"circuit": {"qasm": str(path)}, **keys}))
    return main(["run", str(config), "--out", str(tmp_path / "out"), "--json"])


def bit_means(weights):
    total, width = sum(weights.values()), len(next(iter(weights)))
    return [sum(weight for bits, weight in weights.items() if bits[k] == "1") / total for k in range(width)]


def assert_sampled(found, expected, shots):
    """Five sigma. `shots` holds the size of each sample that the two figures come from."""
    pooled = (found + expected) / 2
    spread = math.sqrt(max(pooled * (1 - pooled), 0) * sum(1 / count for count in shots))
    assert abs(found - expected) <= 5 * spread + 1e-9


@pytest.mark.parametrize(
    ("path", "method"),
    [(path, method) for path, reference in REFERENCES.items() for method in methods(reference)],
    ids=lambda value: getattr(value, "stem", value),
)
def test_a_circuit_gives_its_reference(tmp_path, capsys, device_name, path, method):
    reference, atol = REFERENCES[path], tolerance(path, method)
    assert run(tmp_path, path, outputs=requests(reference), method=method, device=device_name) == 0
    (point,) = json.loads(capsys.readouterr().out)["points"]
    values = {name: output["value"] for name, output in point["outputs"].items()}
    assert (point["method"], values.keys()) == (method, requests(reference).keys())
    for index, (string, expected) in enumerate(reference.get("expectations", {}).items()):
        assert values[f"string_{index}"] == pytest.approx(expected, abs=atol, rel=0), string
    if "probabilities" in reference:
        assert values["probabilities"] == pytest.approx(reference["probabilities"], abs=atol, rel=0)
        assert values["counts"].keys() <= reference["probabilities"].keys()
        for bits, expected in reference["probabilities"].items():
            assert_sampled(values["counts"].get(bits, 0) / SHOTS, expected, [SHOTS])
    if "exact_bit_means" in reference:
        assert bit_means(values["distribution"]) == pytest.approx(
            reference["exact_bit_means"], abs=atol, rel=0
        )
    if "bit_means" in reference:
        for found, expected in zip(bit_means(values["counts"]), reference["bit_means"], strict=True):
            assert_sampled(found, expected, [SHOTS, reference["shots"]])


@pytest.mark.parametrize(("name", "line"), [("vqe_uccsd_n4", 225), ("vqe_uccsd_n6", 2286)])
def test_an_invalid_file_is_refused_with_its_line(tmp_path, capsys, name, line):
    assert run(tmp_path, SHARED / "corpus" / "qasmbench" / f"{name}.qasm") == 2
    assert f"{name}.qasm:{line}:" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
