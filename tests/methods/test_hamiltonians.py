"""Ground states and evolutions on every method, against dense matrices and free fermions."""

import json
from contextlib import closing
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import expm

import flowsim
from benchmarks.disorder import lowest_two
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.mps.algebra.cpu import CpuAlgebra
from flowsim.methods.mps.hamiltonians.dmrg import Dmrg, Step
from flowsim.methods.mps.hamiltonians.evolution import FOURTH, SIXTH
from flowsim.methods.mps.hamiltonians.ground import GroundSearch
from flowsim.methods.mps.hamiltonians.mpo import build_mpo, outline_of
from flowsim.methods.mps.hamiltonians.stages import Progress
from flowsim.methods.mps.hamiltonians.starts import start_number
from tests import oracle
from tests.commands import flowsim as command
from tests.commands import write_config
from tests.many_body import (
    ATOL,
    METHODS,
    FreeFermions,
    all_bitstrings,
    amplitudes,
    dense,
    heisenberg,
    ising,
    point_of,
    random_terms,
    string,
    values_of,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::flowsim.FlowsimWarning")

DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


def ground_config(hamiltonian, qubits, **outputs):
    return {
        "observables": {"H": hamiltonian},
        "circuit": {"qubits": qubits, "initial_state": {"ground_state": "H"}, "gates": []},
        "outputs": {"energy": {"expectation": "H"}, **outputs},
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("qubits", [1, 2, 3, 7])
def test_a_ground_state_is_the_lowest_eigenvector(method, qubits, device, tmp_path):
    terms = random_terms(qubits, 2 * qubits, np.random.default_rng(qubits))
    energies, vectors = np.linalg.eigh(dense(terms, qubits))
    config = ground_config(written(terms), qubits, rho={"density_matrix": "all"})
    point = point_of(config, tmp_path, method=method, device=device)
    search, rho = point.ground_state, np.array(point.outputs["rho"].value) @ [1, 1j]
    assert search.converged and not search.degenerate and search.variance < 1e-12
    assert search.energy == pytest.approx(energies[0], abs=1e-11)
    assert point.outputs["energy"].value == pytest.approx(energies[0], abs=1e-11)
    assert 0.5 < search.gap / (energies[1] - energies[0]) < 1.3
    np.testing.assert_allclose(rho, np.outer(vectors[:, 0], vectors[:, 0].conj()), atol=ATOL[method])


def test_both_searches_give_a_ground_state_the_same_phase():
    terms = random_terms(5, 9, np.random.default_rng(3))
    config = ground_config(written(terms), 5, all={"amplitudes": all_bitstrings(5)})
    by_lanczos, by_dmrg = (amplitudes(values_of(config, method=one)["all"]) for one in ("statevector", "mps"))
    np.testing.assert_allclose(by_lanczos, by_dmrg, atol=1e-7)
    stoquastic = ground_config(ising(1), 4, all={"amplitudes": all_bitstrings(4)})
    assert (amplitudes(values_of(stoquastic)["all"]).real > 0).all()


@pytest.mark.parametrize(
    "hamiltonian",
    [
        heisenberg("ring"),
        [
            {"sum": "(X(i) X(j) + Y(i) Y(j))/abs(i - j)**1.5", "over": "pairs"},
            {"sum": "0.6 Z(i)", "over": "all"},
        ],
        [{"sum": "Z(i) Z(i + 5)", "over": "0..6"}, {"sum": "0.9 X(i) + 0.1 Z(i)", "over": "all"}],
        [{"sum": "sin(3*i + j*j) Z(i) Z(j)", "over": "pairs"}, {"sum": "cos(i) Z(i)", "over": "all"}],
        [{"sum": "X(i) Y(j) - Y(i) X(j) + 0.5 Z(i) Z(j)", "over": "chain"}],
    ],
    ids=["ring", "power law", "no neighbours", "classical glass", "complex"],
)
def test_dmrg_agrees_with_lanczos(hamiltonian, tmp_path):
    config = ground_config(hamiltonian, 12, zz={"correlations": "ZZ"}, cuts={"entropy": "cuts"})
    exact, found = (point_of(config, tmp_path, method=method) for method in ("statevector", "mps"))
    assert found.ground_state.converged and not found.ground_state.degenerate
    assert found.ground_state.energy == pytest.approx(exact.ground_state.energy, abs=1e-9)
    for name in ("zz", "cuts"):
        np.testing.assert_allclose(found.outputs[name].value, exact.outputs[name].value, atol=1e-5)


def test_a_gapped_ring_is_not_called_degenerate(tmp_path):
    config = ground_config(heisenberg("ring"), 14)
    exact, found = (point_of(config, tmp_path, method=one).ground_state for one in ("statevector", "mps"))
    assert found.energy == pytest.approx(exact.energy, abs=1e-9) and found.agreeing_starts == found.starts
    assert not found.degenerate and exact.gap / 2 < found.gap < 1.01 * exact.gap


@pytest.mark.parametrize("axis", ["X", "Y", "Z", "XZ", "XY"])
def test_dmrg_finds_the_domains_of_a_random_field_chain_and_its_gap(axis, tmp_path):
    rng = np.random.default_rng(list(axis.encode()))
    couplings, fields = rng.uniform(-1, 1, 59).tolist(), rng.uniform(-0.1, 0.1, 60).tolist()
    terms = [
        (one / len(axis), f"{first}{site} {second}{site + 1}")
        for site, one in enumerate(couplings)
        for first, second in product(axis, repeat=2)
    ]
    terms += [
        (one / len(axis) ** 0.5, f"{letter}{site}") for site, one in enumerate(fields) for letter in axis
    ]
    found = point_of(ground_config(written(terms), 60), tmp_path, method="mps").ground_state
    energy, second = lowest_two(couplings, fields)
    assert found.energy == pytest.approx(energy, abs=1e-9)
    assert (second - energy) / 2 < found.gap < 1.01 * (second - energy)


def test_the_gap_of_a_chain_in_a_field_lies_in_the_next_sector(tmp_path):
    fields = 0.8 + 1.2 * np.linspace(-1, 1, 30) ** 2
    terms = [(1.0, f"{letter}{site} {letter}{site + 1}") for site in range(29) for letter in "XY"]
    terms += [(one, f"Z{site}") for site, one in enumerate(fields.tolist())]
    found = point_of(ground_config(written(terms), 30), tmp_path, method="mps").ground_state
    modes = np.linalg.eigvalsh(2 * np.eye(30, k=-1) - np.diag(2 * fields))
    assert found.energy == pytest.approx(fields.sum() + modes[modes < 0].sum(), abs=1e-8)
    assert found.gap == pytest.approx(np.abs(modes).min(), rel=0.4)


def test_sweeps_that_alternate_between_two_energies_converge(tmp_path):
    """At this cap, each direction of sweeping truncates to an energy of its own."""
    rng = np.random.default_rng(145)
    terms = [
        (rng.normal(), f"{first}{site} {second}{site + 1}")
        for site in range(7)
        for first, second in rng.choice(list("XYZ"), (3, 2))
    ]
    terms += [(rng.normal() / 3, f"{rng.choice(list('XYZ'))}{site}") for site in range(8)]
    point = point_of(ground_config(written(terms), 8), tmp_path, method="mps", mps={"max_bond": 8})
    assert point.ground_state.converged and point.ground_state.iterations < 10
    miss = point.ground_state.energy - np.linalg.eigvalsh(dense(terms, 8))[0]
    assert 0 <= miss <= point.outputs["energy"].error


@pytest.mark.parametrize(("residual", "gap"), [(2e-2, None), (5e-3, 0.25)])
def test_a_level_whose_residual_grows_is_not_yet_taken_for_the_gap(residual, gap):
    """Its next sweep falls to the ground state's own energy."""

    def swept(energy, residual, uncertainty, is_settled=False):
        return Progress(SimpleNamespace(energy=energy, residual=residual), uncertainty, is_settled, True)

    ground = swept(0.0, 0.0, 0.0, is_settled=True)
    sweeps = iter([swept(0.4, 1e-2, np.inf), swept(0.3, residual, 0.05), ground])
    found = GroundSearch._next_level(SimpleNamespace(_sites=14), None, sweeps, 0.0, ground, np.inf)
    assert found == (None, gap)


def glass(qubits, seed):
    """All pairs coupled at random, and the energy of each bitstring."""
    rng, spins = (
        np.random.default_rng(seed),
        1 - 2 * (np.arange(1 << qubits)[:, None] >> np.arange(qubits) & 1),
    )
    couplings, fields = np.triu(rng.normal(size=(qubits, qubits)), 1), rng.uniform(-0.3, 0.3, qubits)
    terms = [(float(couplings[i, j]), f"Z{i} Z{j}") for i, j in np.argwhere(couplings).tolist()]
    terms += [(float(one), f"Z{site}") for site, one in enumerate(fields)]
    return ground_config(written(terms), qubits), (spins @ couplings * spins).sum(axis=1) + spins @ fields


@pytest.mark.parametrize("seed", range(4))
def test_dmrg_finds_the_ground_state_of_a_glass_and_warns_of_the_other_minima(seed, tmp_path):
    config, energies = glass(18, seed)
    ran = command(
        "run", write_config(tmp_path, json.dumps(config | {"method": "mps"})), "--out", tmp_path / "a"
    )
    found = flowsim.open_archive(tmp_path / "a").points[0].ground_state
    assert found.converged and found.energy == pytest.approx(energies.min(), abs=1e-9)
    assert ("W013" in ran.err) == (found.agreeing_starts < found.starts)


def test_a_minimum_that_few_starts_reach_is_not_taken_for_the_ground_state(tmp_path):
    config = glass(18, 4)[0] | {"method": "mps"}
    config["circuit"]["initial_state"]["max_iterations"] = 12
    ran = command("run", write_config(tmp_path, json.dumps(config)), "--out", tmp_path / "a", expect=4)
    assert "K006" in ran.err and "of 6 starts reached" in ran.err and "(truncated)" in ran.out


@pytest.mark.parametrize("sweeps", [4, 5])
def test_dmrg_ends_in_the_schmidt_bases_from_either_side(sweeps):
    terms = {text: one for one, text in random_terms(6, 12, np.random.default_rng(1)) if text}
    mpo = build_mpo(list(map(string, terms)), list(terms.values()), 6, False)
    with closing(CpuAlgebra(CpuDevice(1))) as algebra:
        dmrg = Dmrg(algebra, mpo, start_number(1, mpo, 8))
        for _ in range(sweeps):
            dmrg.sweep(Step(len, 1e-16, 9), lambda _: None)
        energy, _, values = dmrg.measure()
    matrix = dense([(one, text) for text, one in terms.items()], 6)
    assert energy == pytest.approx(np.linalg.eigvalsh(matrix)[0], abs=1e-8)
    block = np.ones((1, 1))
    for tensor, own in zip(dmrg.tensors, [*values, np.ones(1)], strict=True):
        rows = tensor.reshape(len(tensor), -1)
        np.testing.assert_allclose(rows @ rows.conj().T, np.eye(len(rows)), atol=1e-12)
        block = (block @ rows).reshape(-1, len(own))
        np.testing.assert_allclose(block.conj().T @ block, np.diag(own**2), atol=1e-12)


@pytest.mark.parametrize("over", ["chain", "pairs"])
def test_a_capped_ground_state_reports_its_true_variance_and_an_error_that_covers_the_miss(over, tmp_path):
    hamiltonian = [{"sum": "-Z(i) Z(j)/(j - i)**3", "over": over}, {"sum": "-1.6 X(i)", "over": "all"}]
    terms = [
        (-1 / (j - i) ** 3, f"Z{i} Z{j}")
        for i in range(8)
        for j in range(i + 1, 8 if over == "pairs" else min(i + 2, 8))
    ]
    matrix = dense([*terms, *((-1.6, f"X{i}") for i in range(8))], 8)
    config = ground_config(hamiltonian, 8, all={"amplitudes": all_bitstrings(8)})
    point = point_of(config, tmp_path, method="mps", mps={"max_bond": 2})
    vector, (energies, vectors) = amplitudes(point.outputs["all"].value), np.linalg.eigh(matrix)
    mean = np.vdot(vector, matrix @ vector).real
    assert point.ground_state.energy == pytest.approx(mean, abs=1e-10)
    assert point.ground_state.variance == pytest.approx(np.linalg.norm(matrix @ vector - mean * vector) ** 2)
    assert point.outputs["energy"].accuracy == "truncated"
    assert point.outputs["energy"].error > mean - energies[0] > 1e-5
    assert point.truncation.fidelity_bound <= abs(np.vdot(vectors[:, 0], vector)) ** 2


@pytest.mark.parametrize(
    ("method", "qubits", "hamiltonian", "energy"),
    [
        *((method, 6, ising(0), -5) for method in METHODS),
        *((method, 5, heisenberg(), -1.927886253317993) for method in METHODS),
        *((method, 4, "Z0 + X1 + Z2", -3) for method in METHODS),
        *((method, 3, "0 Z0 + 2", 2) for method in METHODS),
        ("mps", 40, ising(0), -39),
        ("mps", 40, ising(0.3), FreeFermions(40, 0.3).energy),
        ("mps", 12, [{"sum": "Z(i) Z(j) + 0.5 Z(i) + 0.5 Z(j)", "over": "chain"}], -11),
    ],
)
def test_a_degenerate_ground_state_is_said_to_be_so(method, qubits, hamiltonian, energy, tmp_path):
    search = point_of(ground_config(hamiltonian, qubits), tmp_path, method=method).ground_state
    assert search.degenerate and search.converged and search.gap is None
    assert search.energy == pytest.approx(energy, abs=1e-9)


@pytest.mark.parametrize("method", ["statevector", "mps"])
def test_the_command_warns_of_degeneracy_and_exits_4_without_convergence(method, tmp_path):
    text = f"""
        parameters: {{h: 0}}
        observables: {{H: [{{sum: -Z(i) Z(j), over: chain}}, {{sum: -h X(i), over: all}}]}}
        circuit: {{qubits: 12, initial_state: {{ground_state: H}}, gates: []}}
        outputs: {{energy: {{expectation: H}}}}
        method: {method}
    """
    config = write_config(tmp_path, text)
    ran = command("run", config, "--out", tmp_path / "a", expect=0)
    assert "W011" in ran.err and "degenerate" in ran.out
    limit = "circuit.initial_state.max_iterations=1"
    ran = command("run", config, "--out", tmp_path / "b", "--set", "h=1", "--set", limit, expect=4)
    assert "K006" in ran.err and "(truncated)" in ran.out
    assert "did not converge" in command("show", tmp_path / "b").out


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("qubits", "time"), [(1, 0.8), (3, -2.5), (6, 0.7)])
def test_evolve_is_the_exponential(method, qubits, time, device, tmp_path):
    terms = [
        *random_terms(qubits, qubits + 2, np.random.default_rng(qubits), widest=4),
        (1.0, "X0"),
        (0.5, "Z0"),
    ]
    gates = [{"h": 0}, {"evolve": written(terms), "time": time}]
    outputs = {"rho": {"density_matrix": "all"}}
    outputs |= {} if method == "density_matrix" else {"all": {"amplitudes": all_bitstrings(qubits)}}
    config = {"circuit": {"qubits": qubits, "gates": gates}, "outputs": outputs}
    found = point_of(config, tmp_path, method=method, device=device).outputs
    vector = expm(-1j * time * dense(terms, qubits))[:, :2].sum(axis=1) / np.sqrt(2)
    miss = np.abs(np.array(found["rho"].value) @ [1, 1j] - np.outer(vector, vector.conj())).max()
    assert miss < (1e-12 if method != "mps" else min(2e-6, np.min(found["rho"].error or 5e-7)))
    if "all" in found:
        np.testing.assert_allclose(amplitudes(found["all"].value), vector, atol=ATOL[method])


def test_a_long_evolution_in_single_precision_stays_within_its_digits():
    terms = random_terms(4, 6, np.random.default_rng(0))
    config = {
        "circuit": {"qubits": 4, "gates": [{"evolve": written(terms), "time": 150}]},
        "outputs": {"all": {"amplitudes": all_bitstrings(4)}},
    }
    vector = expm(-150j * dense(terms, 4))[:, 0]
    for precision, atol in (("double", 1e-11), ("single", 3e-4)):
        np.testing.assert_allclose(
            amplitudes(values_of(config, precision=precision)["all"]), vector, atol=atol
        )


@pytest.mark.parametrize("cap", [4, 64])
def test_the_error_of_an_mps_covers_its_steps_and_its_cap(cap, tmp_path):
    config = {
        "observables": {"H": heisenberg()},
        "circuit": {
            "qubits": 10,
            "gates": [
                {"x": "0..9 by 2"},
                {"repeat": 3, "gates": [{"evolve": "H", "time": 1}, {"snapshot": "t"}]},
            ],
        },
        "outputs": {"z": {"expectation": {"each": "z"}, "at": "t"}},
    }
    found = point_of(config, tmp_path, method="mps", mps={"max_bond": cap}).outputs["z"]
    miss = np.abs(found.value - values_of(config)["z"])
    assert found.accuracy == "truncated" and (miss <= found.error).all()
    assert miss.max() < 1e-7 if cap == 64 else miss.max() > 1e-4


@pytest.mark.parametrize(("stages", "order"), [(FOURTH, 4), (SIXTH, 6)])
def test_the_splittings_have_their_orders_for_any_number_of_parts(stages, order):
    parts = [dense(random_terms(2, 3, np.random.default_rng(seed)), 2) for seed in range(3)]

    def miss(time):
        product = np.eye(4)
        for stage, share in enumerate(stages):
            for part in parts[:: -1 if stage % 2 else 1]:
                product = expm(-1j * share * time * part) @ product
        return np.linalg.norm(product - expm(-1j * time * sum(parts)))

    assert np.log2(miss(0.1) / miss(0.05)) == pytest.approx(order + 1, abs=0.15)


@pytest.mark.parametrize("seed", range(6))
def test_an_mpo_is_its_sum_and_no_wider_than_its_outline(seed):
    terms = {text: value for value, text in random_terms(6, 8 * seed, np.random.default_rng(seed), 6) if text}
    strings = list(map(string, terms))
    outline = outline_of(strings, 6)
    mpo, product = build_mpo(strings, list(terms.values()), 6, outline.is_real), np.eye(2)[0, :, None, None]
    for tensor in mpo:
        product = np.einsum("aij,abkl->bkilj", product, tensor).reshape(
            tensor.shape[1], 2 * product.shape[1], -1
        )
    np.testing.assert_allclose(
        product[-1], dense([(value, text) for text, value in terms.items()], 6), atol=1e-12
    )
    assert max(map(len, mpo)) <= outline.width


def test_a_power_law_is_compressed():
    pairs = [(i, j) for i in range(60) for j in range(i + 1, 60)]
    mpo = build_mpo([string(f"Z{i} Z{j}") for i, j in pairs], [(j - i) ** -3.0 for i, j in pairs], 60, True)
    assert max(map(len, mpo)) <= 16


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("method", METHODS)
def test_trotter_is_the_product_formula_in_the_written_order(method, order):
    terms = random_terms(4, 5, np.random.default_rng(order))

    def formula(time, order):
        if order == 4:
            share = 1 / (4 - 4 ** (1 / 3))
            outer = np.linalg.matrix_power(formula(share * time, 2), 2)
            return outer @ formula((1 - 4 * share) * time, 2) @ outer
        factors = [expm(-1j * time / order * dense([term], 4)) for term in terms]
        return np.linalg.multi_dot(factors * (order - 1) + factors[::-1])

    gate = {"evolve": written(terms), "time": 0.9, "trotter": {"steps": 3, "order": order}}
    config = {"circuit": {"qubits": 4, "gates": [gate]}, "outputs": {"rho": {"density_matrix": "all"}}}
    vector = np.linalg.matrix_power(formula(0.3, order), 3)[:, 0]
    np.testing.assert_allclose(
        values_of(config, method=method)["rho"], np.outer(vector, vector.conj()), atol=1e-7
    )


@pytest.mark.parametrize("after", [["rzz", "rx"], ["pauli_rotation"], ["rzz", "rx", "pauli_rotation"]])
def test_noise_follows_the_gates_of_a_product_formula_once(after):
    def z(gates, after):
        config = {"circuit": {"qubits": 2, "gates": gates}, "outputs": {"z": {"expectation": "Z0 Z1 + Y0"}}}
        return values_of(config, noise=[{"after": after, "depolarizing": 0.1}])["z"]

    by_hand = z([{"rx": 0, "params": 0.4}, {"rzz": [0, 1], "params": 0.8}] * 2, ["rzz", "rx"])
    assert z([{"evolve": "0.5 X0 + Z0 Z1", "time": 0.8, "trotter": {"steps": 2}}], after) == pytest.approx(
        by_hand
    )


def test_commuting_terms_run_on_a_tableau_and_take_no_noise():
    gates = [{"h": "all"}, {"evolve": "H", "time": "pi/4"}, {"rzz": [2, 3], "params": 0}]
    config = {
        "observables": {"H": {"sum": "Z(i) Z(j)", "over": "chain"}},
        "circuit": {"qubits": 200, "gates": gates},
        "noise": [{"after": "rzz", "depolarizing": 0.5}],
        "outputs": {"y": {"expectation": "Y0 Z1"}},
    }
    assert values_of(config, method="stabilizer")["y"] == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
def test_an_inverse_block_undoes_gates_and_evolutions(method):
    block = [{"u3": "all", "params": [0.3, 0.5, 0.9]}, {"evolve": "H", "time": 0.4}, {"s": 1}, {"cx": "ring"}]
    block += [{"repeat": 2, "gates": [{"evolve": "H", "time": 0.2, "trotter": {"order": 1}}, {"t": 0}]}]
    config = {
        "observables": {"H": ising(0.7)},
        "circuit": {"qubits": 4, "gates": [*block, {"snapshot": "away"}, {"inverse": True, "gates": block}]},
        "outputs": {"echo": {"fidelity": "initial"}, "away": {"fidelity": "initial", "at": "away"}},
    }
    found = values_of(config, method=method)
    assert found["echo"] == pytest.approx(1, abs=1e-9) and found["away"][0] < 0.5


@pytest.mark.parametrize("trotter", [None, {"steps": 3, "order": 2}])
@pytest.mark.parametrize("start", [None, "fixed", "H"])
def test_coefficients_and_times_sweep_and_differentiate(trotter, start):
    config = {
        "parameters": {"h": 0.8, "t": 0.5},
        "observables": {"H": ising("h"), "fixed": ising(2), "after": ising("2*h", 0.5)},
        "circuit": {
            "qubits": 4,
            "initial_state": start and {"ground_state": start},
            "gates": [{"evolve": "after", "time": "t", "trotter": trotter}],
        },
        "outputs": {"energy": {"expectation": "H"}},
    }
    h, t, step = np.array([0.8, 1.3]), np.array([0.5, 0.2]), 1e-4

    def energy(h, t):
        return flowsim.evaluate(config, {"h": h, "t": t})["energy"].value

    found = flowsim.evaluate(config, {"h": h, "t": t}, gradient=["h", "t"])["energy"]
    assert found.value[1] == values_of(config, parameters={"h": 1.3, "t": 0.2})["energy"]
    np.testing.assert_allclose(
        found.gradient["h"], (energy(h + step, t) - energy(h - step, t)) / 2 / step, atol=1e-6
    )
    np.testing.assert_allclose(
        found.gradient["t"], (energy(h, t + step) - energy(h, t - step)) / 2 / step, atol=1e-6
    )


@pytest.mark.parametrize("method", ["statevector", "mps"])
def test_measurements_and_noise_go_with_a_ground_state_and_an_evolution(method):
    config = {
        "observables": {"H": ising(1.5), "after": ising(0.4)},
        "circuit": {
            "qubits": 4,
            "initial_state": {"ground_state": "H"},
            "gates": [
                {"reset": 1},
                {"evolve": "after", "time": 0.3},
                {"id": 2},
                {"evolve": "after", "time": 0.3},
            ],
        },
        "noise": [{"after": "id", "bit_flip": 0.2}],
        "outputs": {"energy": {"expectation": "H"}, "echo": {"fidelity": "initial"}},
    }
    exact, found = values_of(config, method="density_matrix"), flowsim.evaluate(config | {"method": method})
    for name, column in found.items():
        assert 0 < column.stderr[0] < 0.05 and abs(column.value[0] - exact[name]) < 5 * column.stderr[0]
    ground = np.linalg.eigh(
        dense([(-1, f"Z{i} Z{i + 1}") for i in range(3)] + [(-1.5, f"X{i}") for i in range(4)], 4)
    )[1][:, 0]
    config["circuit"]["gates"], config["noise"] = [{"reset": 1}], []
    mean = values_of(config | {"outputs": {"x": {"expectation": "X0"}}}, method=method)["x"]
    assert mean == pytest.approx(oracle.expectation(ground, string("X0")), abs=1e-7)


@pytest.mark.slow
def test_the_critical_ising_chain_of_100_has_its_published_energy(tmp_path):
    point = point_of(ground_config(ising(1), 100), tmp_path)
    assert point.method == "mps" and not point.ground_state.degenerate
    assert point.outputs["energy"].value == pytest.approx(-126.961876739681, abs=1e-8)
    assert point.ground_state.gap == pytest.approx(np.pi / 100.5, rel=0.3)


@pytest.mark.slow
def test_the_heisenberg_chain_of_100_has_its_published_energy(tmp_path):
    point = point_of(ground_config(heisenberg(), 100), tmp_path)
    assert 1e-10 < point.outputs["energy"].error < 1e-6
    assert point.ground_state.converged and not point.ground_state.degenerate
    assert point.outputs["energy"].value == pytest.approx(-44.127739893217, abs=1e-8)


@pytest.mark.slow
def test_the_example_quench_matches_free_fermions_in_all_correlations_and_cuts():
    found = flowsim.evaluate(Path(__file__).parents[2] / "configs" / "ising_ground_quench.yaml")
    fermions = FreeFermions(60, 2)
    for zz, entropies in zip(found["zz"].value[0], found["entropy"].value[0], strict=True):
        fermions.evolve(1.2, 0.125)
        np.testing.assert_allclose(np.abs(zz), fermions.zz(), atol=1e-6)
        np.testing.assert_allclose(entropies, fermions.entropies(), atol=1e-6)
