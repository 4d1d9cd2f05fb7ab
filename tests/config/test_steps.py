"""What a study's steps run at, and what is refused before any of them runs."""

import json

import jsonschema
import pytest
import yaml

import flowsim
from flowsim.config.schema.json_schema import config_schema
from flowsim.config.step_points import Handover, handed_over
from flowsim.config.study import expected_handovers
from tests import commands

BASE = {
    "parameters": {"a": 0.1, "b": 0.2},
    "circuit": {"qubits": 2, "gates": [{"ry": 0, "params": "a"}, {"rx": 1, "params": "b"}, {"cx": [0, 1]}]},
    "outputs": {"z": {"expectation": "Z1"}},
}
SEARCH = {"minimize": {"output": "z", "over": "a"}}
SAVING = {"outputs": {"psi": {"state": True}}}


def points_of(steps, overrides=(), **shared):
    """Those of the last step, where the optimum of point k is 10 + k."""
    study, handovers = flowsim.load(BASE | shared | {"steps": steps}, overrides), {}
    for name in study.steps:
        experiment = study.experiment(name, handovers)
        handovers[name] = [
            Handover(one.settings, dict.fromkeys(one.optimum, 10 + k), one.states, one.values)
            for k, one in enumerate(expected_handovers(name, experiment))
        ]
    return list(experiment.points)


def shown_and_used(steps, **shared):
    return [(point.settings, point.values["a"], point.values["b"]) for point in points_of(steps, **shared)]


def test_a_step_runs_for_each_point_of_the_one_before_times_its_own_sweep():
    steps = {
        "last": {"start": "middle", "sweep": {"seed": [5, 6]}},
        "middle": {"start": "first"},
        "first": SEARCH,
    }
    assert shown_and_used(steps, sweep={"b": [1, 2]}) == [
        ({"b": b, "seed": seed}, 9 + b, b) for b in (1, 2) for seed in (5, 6)
    ]


def test_what_a_step_writes_sweeps_or_optimises_replaces_what_came_before():
    first = SEARCH | {"sweep": {"a": [1], "b": [2, 3]}}
    assert shown_and_used({"first": first, "next": {"start": "first", "parameters": {"b": 7}}}) == [
        ({"first.a": 1, "first.b": b}, 8 + b, 7) for b in (2, 3)
    ]
    assert shown_and_used({"first": SEARCH, "next": {"start": "first", "sweep": {"a": [4]}}}) == [
        ({"a": 4}, 4, 0.2)
    ]
    steps = {"first": SEARCH | {"parameters": {"b": 3}}, "middle": {"start": "first", "parameters": {"a": 5}}}
    assert shown_and_used(steps | {"last": {"start": "middle"}}) == [({}, 5, 3)]


def test_an_optimised_item_is_handed_over_with_the_rest_of_its_drawn_list():
    parameters = {"w": {"size": 2, "uniform": [3, 3]}, "a": "w(0)", "b": "w(1)"}
    steps = {"first": {"minimize": {"output": "z", "over": "w(1)"}}, "next": {"start": "first"}}
    study = flowsim.load(BASE | {"parameters": parameters, "steps": steps})
    optimum = handed_over(study.experiment("first", {}).points[0].values, {"w[1]": 7})
    (point,) = study.experiment("next", {"first": [Handover(optimum=optimum)]}).points
    assert (point.values["a"], point.values["b"]) == (3, 7)


@pytest.mark.parametrize("own", [{"seed": 9}, {"sweep": {"seed": [8, 9]}}])
def test_a_step_with_another_seed_keeps_the_parameters_that_were_drawn(own):
    parameters = {"w": {"size": 2, "normal": [0, 1]}, "a": "w(0)", "b": "w(1)"}
    (first,) = points_of({"first": {}}, parameters=parameters)
    later = points_of({"first": {}, "next": {"start": "first"} | own}, parameters=parameters)
    assert later[-1].seed == 9 and all(point.values == first.values for point in later)


def test_a_swept_key_of_another_steps_own_part_is_only_shown():
    first = {
        "noise": [{"after": "cx", "bit_flip": 0}],
        "sweep": {"noise.0.bit_flip": [0.1], "precision": ["single"]},
    }
    (point,) = points_of({"first": first, "next": {"start": "first"}})
    assert point.settings == {"precision": "single", "noise.0.bit_flip": 0.1}
    assert point.precision == "single" and len(point.circuit.operations) == 3


def test_two_steps_that_are_used_share_their_common_sweep():
    steps = {
        "angles": SEARCH | {"sweep": {"b": [1, 2]}},
        "state": SAVING | {"sweep": {"method": ["mps", "statevector"]}},
        "both": {"start": "angles", "circuit": {"initial_state": {"step": "state", "output": "psi"}}},
    }
    points = points_of(steps, sweep={"seed": [1, 2]})
    assert [(point.seed, point.values["a"], point.method) for point in points] == [
        (seed, 7 + 2 * seed + b, method)
        for seed in (1, 2)
        for b in (1, 2)
        for method in ("mps", "statevector")
    ]
    assert len(points_of({"alone": {"sweep": None}}, sweep={"seed": [1, 2]})) == 1


def test_an_override_reaches_every_step_or_just_one():
    steps = {"only": {"parameters": {"a": 1}, "sweep": {"b": [1, 2], "mps.max_bond": [2]}, "seed": 4}}
    (point,) = points_of(steps, ["a=3", "b=4", "steps.only.sweep.mps.max_bond=[8]"])
    assert (point.values["a"], point.values["b"], point.settings) == (3, 4, {"mps.max_bond": 8})
    (point,) = points_of(steps, ["steps.only.b=5", "steps.only.seed=null"], seed=9)
    assert (point.values["b"], point.seed) == (5, 0)


def test_warm_starts_go_along_the_last_key_or_the_named_one():
    def previous(along, **shared):
        steps = {"only": {"minimize": SEARCH["minimize"] | {"warm_start": along}, "sweep": {"b": [1, 2, 3]}}}
        return [point.previous for point in points_of(steps, **shared)]

    assert previous(True) == [None, 0, 1]
    assert previous(True, sweep={"seed": [1, 2]}) == [None, 0, 1, None, 3, 4]
    assert previous("seed", sweep={"seed": [1, 2]}) == [None, None, None, 0, 1, 2]


@pytest.mark.parametrize(
    ("steps", "cause", "marked"),
    [
        ("  one: {start: two}\n  two: {start: one}", "cycle: one → two → one", "two"),
        ("  one: {start: one}", "cycle", "one"),
        ("  one: {}\n  two: {start: onr}", "did you mean `one`", "onr"),
        ("  one: {}\n  ../up: {}", "cannot name", "../up"),
        ("  one: {name: mine}", "cannot have `name`", "name"),
        ("  one: 3", "a step is a mapping", "3"),
        ("  one: {}\n  two: {sed: 1}", "did you mean `seed`", "sed"),
        ("  one: {}\n  two: {start: one, sweep: {seed: [1, -2]}}", "at least 0", "-2"),
        ("  one: {sweep: {q: [1]}}", "neither a parameter", "q"),
        ("  one: {sweep: {a: [1]}}\nsweep: {a: [2]}", "swept for the whole study", "1"),
        ("  one: {}\n  two: {circuit: {qubits: 1}}", "no qubit 1 (in `two`)", "1"),
        ("  one: {}\n  two: {circuit: {initial_state: {step: one, output: z}}}", "saves no one state", "z"),
        (
            "  one: {outputs: {s: {state: true}}}\n"
            "  two: {circuit: {qubits: 3, initial_state: {step: one, output: s}}}",
            "the state has 2 qubits",
            "{step",
        ),
        (
            "  one: {sweep: {a: {from: 0, to: 1, points: 2000}}}\n"
            "  two: {start: one, sweep: {b: {from: 0, to: 1, points: 2000}}}",
            "passes the limit",
            "two",
        ),
    ],
)
def test_a_fault_in_any_step_is_located(steps, cause, marked, tmp_path):
    base = "".join(f"{key}: {json.dumps(value)}\n" for key, value in BASE.items())
    finding, *_ = flowsim.lint(commands.write_config(tmp_path, f"{base}steps:\n{steps}\n"))
    assert finding.severity == "error" and cause in str(finding)
    line = (tmp_path / "experiment.yaml").read_text().splitlines()[finding.place.line - 1]
    assert line[finding.place.column - 1 :].startswith(marked)


def test_what_only_some_steps_use_draws_no_warning():
    steps = {"exact": {"method": "statevector"}, "noisy": {"noise": [{"after": "cx", "bit_flip": "p"}]}}
    config = BASE | {"parameters": BASE["parameters"] | {"p": 0.1}, "mps": {"max_bond": 2}, "steps": steps}
    assert flowsim.load(config).warnings == ()
    jsonschema.validate(config, config_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"steps": {"one": {"sed": 1}}}, config_schema())


def test_a_later_steps_memory_is_planned_before_anything_runs(tmp_path):
    """At its start the circuit is Clifford, which its optimum will not be."""
    config = {
        "parameters": {"a": 0},
        "circuit": {"qubits": 2, "gates": [{"ry": "all", "params": "a"}, {"cx": "ring"}]},
        "outputs": {"z": {"expectation": "Z1"}},
        "steps": {
            "search": SEARCH,
            "wide": SAVING | {"start": "search", "circuit": {"qubits": 40}, "method": "statevector"},
        },
        "budget": {"host_memory": "8 GiB"},
    }
    path = commands.write_config(tmp_path, yaml.safe_dump(config))
    assert "step `wide`" in commands.flowsim("lint", path, expect=2).out
    for command in (["plan"], ["run", "--out", tmp_path / "out"]):
        assert "step `wide`: a state vector of 40" in commands.flowsim(*command, path, expect=3).err
    assert not (tmp_path / "out").exists()
    plans = flowsim.plan(path, {"steps.wide.method": "auto", "steps.wide.outputs": {"n": {"counts": 9}}})
    assert plans["wide"][0].method == "mps"


def test_a_step_is_planned_on_the_form_of_the_state_that_it_will_get():
    def second(first):
        steps = {
            "one": SAVING | first,
            "two": {"circuit": {"initial_state": {"step": "one", "output": "psi"}}},
        }
        return flowsim.plan(BASE | {"steps": steps})["two"][0]

    assert second({"noise": [{"after": "cx", "bit_flip": 0.1}]}).method == "density_matrix"
    assert "initial state" in [row.name for row in second({"method": "mps"}).allocations]
    assert "initial state" not in [row.name for row in second({}).allocations]
