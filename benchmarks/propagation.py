"""Pauli propagation to an equal error, beside monoprop and paulistrings-rs, or cuPauliProp on a GPU.

    python -m benchmarks.propagation [--gpu] [WORD ...]

Each program lowers its cutoff until its value is near enough, and that run's time counts. The peers are given
only the light cone, with the Cliffords absorbed, and building their circuits is left out. flowsim's time is a
whole `flowsim.evaluate`, with the two smaller runs that give its error.
"""

import argparse
import functools
import math
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack

import flowsim
from benchmarks import cupauliprop
from benchmarks.harness import print_table
from benchmarks.kicked_ising import ANGLES, FIVE_STEPS, Z62_AT_9_STEPS, Observable
from benchmarks.mps_common import best_of
from flowsim.circuit.pauli import PauliString
from flowsim.methods.means import joint_cone
from flowsim.methods.pauli_propagation.program import in_frame
from flowsim.methods.pauli_propagation.transfer import Translator
from flowsim.methods.runner import Task

CUTOFFS = [10 ** (-power / 4) for power in range(12, 29)]
PATIENCE_SECONDS = 12
"""No finer cutoff follows a run that took longer."""
_MADE = ExitStack()
Run = Callable[[float], Callable[[], float]]


def quench() -> dict:
    step = [{"rzz": "edges", "params": -0.04}, {"rx": "all", "params": -0.12}]
    circuit = {"qubits": 144, "edges": {"grid": [12, 12]}, "gates": [{"repeat": 20, "gates": step}]}
    return {"circuit": circuit, "outputs": {"o": {"expectation": "Z66"}}, "device": "cpu"}


def problems() -> dict[str, tuple[dict, float | None, float]]:
    """Each config with its exact value, if that is known, and the error to reach."""
    found = {name: (one.config(ANGLES[6]), one.exact[6], 1e-3) for name, one in FIVE_STEPS.items()}
    found["magnetisation"] = (*found["magnetisation"][:2], 1e-4)
    found["Z62, 9 steps"] = Observable("Z62", 9).config(ANGLES[3]), Z62_AT_9_STEPS[3], 1e-3
    return found | {"12 × 12 quench": (quench(), None, 1e-3)}


def absorbed(config: dict) -> tuple[int, dict[PauliString, float], list[tuple[PauliString, float]]]:
    """The qubits, the observable, and the rotations in the order in which they act."""
    point = flowsim.load(config).points[0]
    translator, (observable,) = Translator(point.values), point.outputs["o"].observables
    operations = (
        step for one in joint_cone(Task(point.circuit, point.outputs)) for step in translator.steps(one)
    )
    images, coefficients, steps = in_frame(
        operations, list(zip(observable.strings, observable.coefficients, strict=True)), True
    )
    rotations = [
        (PauliString(*step.probes[0][:2]), step.probes[0].sign * math.asin(step.matrix[1, 3]))
        for step in steps[::-1]
    ]
    terms = {PauliString(x, z): float(one) for (x, z, _), one in zip(images, coefficients, strict=True)}
    return point.circuit.qubits, terms, rotations


def spelled(string: PauliString) -> tuple[str, list[int]]:
    qubits, letters = zip(*string.factors(), strict=True)
    return "".join(letters), list(qubits)


def by_monoprop(config: dict, cutoff: float) -> Callable[[], float]:
    from monoprop import Circuit, ExpGate, Pauli, PauliOperator, PauliPropagator

    qubits, terms, rotations = absorbed(config)
    observable = PauliOperator(
        {Pauli(*spelled(one)): value for one, value in terms.items()}, num_qubits=qubits
    )
    gates = [ExpGate(PauliOperator({Pauli(*spelled(one)): 1.0}, num_qubits=qubits)) for one, _ in rotations]
    circuit = Circuit(gates, qubits, [-angle / 2 for _, angle in rotations])
    least = cutoff * max(map(abs, terms.values()))

    def run() -> float:
        propagator = PauliPropagator(observable, [], cutoff=qubits, lower_atol=least)
        propagator.propagate(circuit)
        return propagator.expectation_value()

    return run


def by_paulistrings(config: dict, cutoff: float) -> Callable[[], float]:
    from paulistrings import Circuit, PauliSum, truncation

    qubits, terms, rotations = absorbed(config)
    labels = {
        "".join(dict(one.factors()).get(k, "I") for k in range(qubits)): value for one, value in terms.items()
    }
    observable, circuit = PauliSum.from_strings(labels, num_qubits=qubits), Circuit(qubits)
    for string, angle in rotations:
        circuit.pauli_rotation(*spelled(string), angle)
    policy = truncation.coeff(cutoff * max(map(abs, terms.values())))
    return lambda: observable.propagate(circuit, policy, direction="heisenberg").expectation("z+").real


def by_cupauliprop(config: dict, cutoff: float, setting: tuple[int, int]) -> Callable[[], float]:
    """Each call gives the last one's buffers back."""
    _MADE.close()
    _, terms, rotations = absorbed(config)
    return cupauliprop.propagation(terms, rotations, cutoff * max(map(abs, terms.values())), setting, _MADE)


def by_flowsim(config: dict, cutoff: float) -> Callable[[], float]:
    own = config | {"method": "pauli_propagation", "pauli_propagation": {"cutoff": cutoff}}
    return lambda: flowsim.evaluate(own)["o"].value[0]


def fastest(run: Run, cutoff: float, seconds: float) -> float:
    """A short run is made three times. Each has a cutoff of its own, so that no plan is reused."""
    turns = (1, 2) if seconds < 2 else ()
    return min([seconds, *(best_of(1, run(cutoff * (1 + 1e-9 * turn)))[0] for turn in turns)])


def seconds_to(run: Run, exact: float, error: float) -> tuple[float, bool]:
    """And whether it got there. Two cutoffs in a row must be near: a lucky crossing does not count."""
    first = None
    for cutoff in CUTOFFS:
        seconds, value = best_of(1, run(cutoff))
        if first and abs(value - exact) <= error:
            return fastest(run, *first), True
        first = (cutoff, seconds) if abs(value - exact) <= error else None
        if seconds > PATIENCE_SECONDS or math.isnan(value):
            break
    return seconds, first is not None


def on_cpu(config: dict, exact: float, error: float) -> list[tuple[float, bool]]:
    return [
        seconds_to(functools.partial(way, config), exact, error)
        for way in (by_monoprop, by_paulistrings, by_flowsim)
    ]


def on_gpu(config: dict, exact: float, error: float) -> list[tuple[float, bool]]:
    """cuPauliProp has the setting that is fastest at one cutoff."""
    import cupy

    own = seconds_to(functools.partial(by_flowsim, config), exact, error)
    setting = min(cupauliprop.SETTINGS, key=lambda one: best_of(1, by_cupauliprop(config, 1e-4, one))[0])
    theirs = seconds_to(functools.partial(by_cupauliprop, config, setting=setting), exact, error)
    _MADE.close()
    cupy.get_default_memory_pool().free_all_blocks()
    return [theirs, own]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--gpu", action="store_true")
    options, rows = parser.parse_args(), []
    place = {"device": "gpu" if options.gpu else "cpu"}
    warnings.simplefilter("ignore")
    by_flowsim(quench() | place, 1e-2)()
    for name, (config, exact, error) in problems().items():
        if not options.words or any(word in name for word in options.words):
            exact = by_flowsim(config | place, 1e-6)() if exact is None else exact
            *peers, own = (on_gpu if options.gpu else on_cpu)(config | place, exact, error)
            times = [seconds if is_near else f"over {seconds:.3g}" for seconds, is_near in (*peers, own)]
            rows.append([name, error, *times, min(peers)[0] / own[0]])
            print(rows[-1], file=sys.stderr)
    names = ["cuPauliProp"] if options.gpu else ["monoprop", "paulistrings-rs"]
    header = ["observable", "error", *(f"{name}, s" for name in (*names, "flowsim")), "×"]
    title = "On the GPU" if options.gpu else f"On {len(os.sched_getaffinity(0))} cores"
    print_table(title, header, rows, ratios=[len(header) - 1])


if __name__ == "__main__":
    main()
