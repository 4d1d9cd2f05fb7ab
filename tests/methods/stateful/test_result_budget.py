"""Results of any size stop at the room that the plan gave them, and need no more than it foresaw."""

import tracemalloc

import numpy as np
import pytest

import flowsim
from flowsim.circuit.operations import Circuit
from flowsim.errors import BudgetError
from flowsim.outputs import tally
from flowsim.outputs.counts import Counts
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.tables import ResultBudget
from flowsim.planner.experiment import plan_experiment
from flowsim.records.text import KIB, MIB
from flowsim.runtime.point_runner import PointRunner
from tests.methods.stateful.support import assert_counts, cx, h, run, ry

LAYER = [{"ry": "all", "params": 1.4}, {"cx": "chain"}]
ALL = {"probabilities": "all"}
MISREAD = {"noise": [{"readout": 0.2}]}


def planned(qubits, gates, output, keys):
    config = {"circuit": {"qubits": qubits, "gates": gates}, "outputs": {"output": output}, "device": "cpu"}
    config["method"] = "statevector"
    return plan_experiment(flowsim.load(config | keys).points)[0]


def with_room(point, size):
    vars(point.sizing)["results_room"] = size
    return point


def large_results(qubits):
    """Each way in which a table grows, to about 2^qubits rows."""
    ghz, shots = [{"h": 0}, {"cx": "chain"}], {"counts": 1 << qubits}
    series = [{"repeat": 1 << qubits - 12, "gates": [*LAYER, {"snapshot": "step"}]}]
    cases = {
        "distribution": (qubits, LAYER, ALL, {}),
        "mps": (qubits, LAYER, ALL, {"method": "mps"}),
        "branches": (qubits, [*LAYER, {"measure": 0}, *LAYER], ALL | {"qubits": [*range(qubits)]}, {}),
        "series": (12, series, ALL | {"at": "step"}, {}),
        "misread": (qubits, ghz, ALL, MISREAD),
        "misread shots": (30, ghz, shots, MISREAD | {"method": "mps"}),
        "product": (qubits, [{"h": "all"}], ALL, {}),
        "paired shots": (100, [{"h": "all"}], shots, {}),
    }
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


@large_results(19)
def test_results_stop_before_they_pass_their_room(case):
    point = with_room(planned(*case), 4 * MIB)
    others = sum(row.bytes for row in point.plan.allocations if row.name in ("state", "held states"))
    with PointRunner() as runner:
        runner.run(planned(3, LAYER, ALL, case[3]))
        tracemalloc.start()
        try:
            with pytest.raises(BudgetError, match="the results outgrow"):
                runner.run(point)
            # An engine's windows and schedules have rows of their own. The whole table would take 40 MiB.
            assert tracemalloc.get_traced_memory()[1] < others + 20 * MIB
        finally:
            tracemalloc.stop()


@large_results(15)
def test_the_results_row_is_room_enough(case):
    point = planned(*case)
    row = next(row for row in point.plan.allocations if row.name == "results")
    with PointRunner() as runner:
        assert runner.run(with_room(point, row.bytes)).outputs["output"].value


def test_a_sparse_distribution_of_many_qubits_needs_little_room():
    ghz = Circuit(18, (h(0), *(cx(qubit, qubit + 1) for qubit in range(17))))
    found = run(ghz, {"all": Probabilities(None, qubits=tuple(range(18)))}, budget=ResultBudget(16 * KIB))[
        "all"
    ]
    assert found.value == pytest.approx({"0" * 18: 0.5, "1" * 18: 0.5})


def test_shots_in_rounds_follow_the_distribution_whatever_the_room(monkeypatch):
    monkeypatch.setattr(tally, "_FIRST_ROUND_BITS", 64 * 3)
    circuit, asked = Circuit(2, (ry(0, 1.0), ry(1, 2.0))), {"shots": Counts(5000, qubits=(0, 1))}
    counts = run(circuit, asked)["shots"].value
    first, second = ([np.cos(angle / 2) ** 2, np.sin(angle / 2) ** 2] for angle in (1.0, 2.0))
    assert_counts(counts, {f"{i}{j}": first[i] * second[j] for i in (0, 1) for j in (0, 1)}, 5000)
    assert run(circuit, asked, budget=ResultBudget(4 * KIB))["shots"].value == counts
