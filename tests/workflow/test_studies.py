"""Studies, reuse and job arrays, through the front door."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import flowsim
from flowsim.codes import Code
from flowsim.workflow import source
from flowsim.workflow.shards import parse_shard
from tests import commands

CONFIGS = Path(__file__).parents[2] / "configs"
STUDY = {
    "name": "chain",
    "device": "cpu",
    "parameters": {"a": 0.1, "h": 1},
    "circuit": {"qubits": 2, "gates": [{"ry": 0, "params": "a"}, {"cx": [0, 1]}]},
    "outputs": {"e": {"expectation": "Z1 + h X0 X1"}},
    "sweep": {"h": [0.5, 1]},
    "steps": {
        "search": {
            "minimize": {"output": "e", "over": "a", "warm_start": True},
            "outputs": {"psi": {"state": True}},
        },
        "flip": {"circuit": {"initial_state": {"step": "search", "output": "psi"}, "gates": [{"z": 0}]}},
        "noisy": {
            "start": "search",
            "noise": [{"after": "cx", "depolarizing": "0.1 * scale"}],
            "outputs": {"n": {"counts": 20}},
            "sweep": {"scale": [1, 2]},
            "summaries": {"clean": {"extrapolate": "e", "over": "scale"}},
            "expect": {"clean": {"value": "-sqrt(1 + h^2)", "atol": 1e-9}},
        },
    },
}
SWEEP = {key: STUDY[key] for key in ("name", "device", "parameters", "circuit")} | {
    "outputs": STUDY["outputs"] | {"psi": {"state": True}, "n": {"counts": 20}},
    "sweep": {"h": [1, 2], "a": [0.1, 0.2, 0.3]},
    "summaries": {"mean": {"mean": "e", "over": "a"}},
}
UNTIMED = ("checks.json", "keys.txt", ".npy", ".npz", ".jsonl", ".yaml", ".csv")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def computed(monkeypatch):
    """The settings of each point that is computed, by the experiment's name."""
    found, run = {}, source.ThisProcess.run

    def counted(own, pending, context):
        name = context.folder.parents[1].name
        found.setdefault(name, []).extend(own.planned.points.settings(index) for index in pending)
        return run(own, pending, context)

    monkeypatch.setattr(source.ThisProcess, "run", counted)
    return found


def changed(config, path, value):
    config = inner = deepcopy(config)
    *parents, last = path.split(".")
    for key in parents:
        inner = inner[key]
    inner[last] = value
    return config


def substance(folder):
    """All of an archive but its times, memory and dates."""

    def untimed(item):
        if isinstance(item, dict):
            return {key: untimed(value) for key, value in item.items() if key not in ("seconds", "memory")}
        return list(map(untimed, item)) if isinstance(item, list) else item

    flowsim.open_archive(folder).verify()
    files = commands.contents(folder)
    documents = {
        name: untimed(json.loads(text)) for name, text in files.items() if name.endswith("results.json")
    }
    return sorted(files), documents, {name: text for name, text in files.items() if name.endswith(UNTIMED)}


def run(config, *options, expect=0):
    return commands.flowsim("run", commands.write_config(Path(), json.dumps(config)), *options, expect=expect)


@pytest.mark.slow
def test_steps_pass_parameters_and_states_and_make_one_archive():
    printed = run(STUDY, "--out", "out", "--json").json
    archive = flowsim.open_archive("out")
    assert list(printed) == ["format", "name", "status", "steps"] and printed == json.loads(
        archive.results.to_json()
    )
    jsonschema.validate(printed, commands.flowsim("schema", "study").json)
    h = np.array([0.5, 1])
    assert archive.steps["flip"].values("e") == pytest.approx((h**2 - 1) / np.hypot(1, h), abs=1e-7)
    assert [row.value for row in archive.summaries["clean"]] == pytest.approx(-np.hypot(1, h))
    saved = printed["steps"]["search"]["points"][1]["outputs"]["psi"]["value"]
    assert (archive.array(saved) == np.load(Path("out", saved))).all()
    assert str(Path.cwd()).encode() not in b"".join(commands.contents("out").values())
    before = commands.contents("out")
    assert "summary clean" in run(STUDY, "--out", "out").out and commands.contents("out") == before
    commands.flowsim("pack", "out", expect=0)
    shutil.rmtree("out")
    assert commands.flowsim("show", "out.zip", "--csv", expect=0).out.encode() == before["results.csv"]
    assert "bit for bit" in commands.flowsim("reproduce", "out.zip", "--out", "again", expect=0).out
    commands.flowsim("diff", "out.zip", "again", expect=0)
    commands.flowsim("reproduce", "again/steps/flip", expect=0)
    differs = commands.flowsim(
        "reproduce", "out.zip", "--set", "steps.noisy.noise.0.depolarizing=0.2*scale", expect=4
    )
    assert "step `noisy`" in differs.out and "step `flip`" not in differs.out
    commands.flowsim("report", "out.zip", expect=0)
    assert all(text in Path("out.html").read_text() for text in ("Step flip", "clean: the linear fit"))
    Path("again", saved).write_bytes(b"")
    assert saved in commands.flowsim("verify", "again", expect=4).err


@pytest.mark.slow
@pytest.mark.parametrize("out", [(), ("--out", "out")], ids=["default folder", "named folder"])
def test_only_what_changed_runs_again_and_nothing_is_overwritten(out, computed):
    def again(config):
        computed.clear()
        folder = Path(run(config, *out).err.split("archive: ")[1].strip())
        counts = {name: len(points) for name, points in computed.items() if points}
        run(config, "--out", fresh := f"anew{len(list(Path().iterdir()))}")
        assert substance(folder) == substance(fresh)
        return counts

    assert again(STUDY) == {"search": 2, "flip": 2, "noisy": 4}
    kept = commands.contents("out" if out else next(Path("runs").iterdir()))
    edited = changed(
        changed(STUDY, "parameters.p", 0.05),
        "steps.noisy.noise",
        [{"after": "cx", "depolarizing": "p * scale"}],
    )
    assert again(edited) == {"noisy": 4}
    assert again(changed(edited, "steps.noisy.sweep", {"scale": [0.5, 1.0, 2]})) == {"noisy": 2}
    assert again(changed(edited, "sweep.h", [0.5, 1, 2])) == {"search": 1, "flip": 1, "noisy": 2}
    # Each optimum now has another warm start.
    assert again(changed(edited, "sweep.h", [0.2, 0.5]))["search"] == 2
    assert kept in [commands.contents(one) for one in (*Path().glob("out-*"), *Path().glob("runs/*"))]


def test_a_changed_file_and_a_damaged_archive_are_not_reused(computed):
    config = SWEEP | {
        "outputs": {"e": {"expectation": {"file": "h.paulis"}}},
        "parameters": {"a": 0},
        "sweep": {"a": [1, 2]},
    }

    def count(*values, options=()):
        computed.clear()
        run(changed(config, "sweep.a", list(values)), *options)
        return sum(map(len, computed.values()))

    Path("h.paulis").write_text("Z0")
    assert (count(1, 2), count(3, 2, 1), count(1, 2, 4, options=["--fresh"])) == (2, 1, 3)
    for results in Path("runs").glob("*/results.json"):
        results.write_text(results.read_text().replace("0.540", "0.541"))
    assert count(1, 5) == 2
    Path("h.paulis").write_text("Z1")
    assert count(1, 5, 6) == 3


def test_a_failed_step_stops_only_what_depends_on_it(monkeypatch):
    def broken(*_):
        raise flowsim.RunError.of(Code.ENGINE, "the card fell out")

    config = changed(STUDY, "steps.apart", {})
    with monkeypatch.context() as patch:
        patch.setattr("flowsim.runtime.search.optimise.Landscape", broken)
        failed = run(config, "--out", "out", "--json", expect=1)
    statuses = {name: step["status"] for name, step in failed.json["steps"].items()}
    assert statuses == {"search": "failed", "flip": "incomplete", "noisy": "incomplete", "apart": "complete"}
    assert failed.json["status"] == "failed" and "step noisy is not run, as it needs search" in failed.err
    commands.flowsim("verify", "out", expect=0)
    commands.flowsim("report", "out", expect=0)
    run(config, "--out", "out")
    run(config, "--out", "whole")
    assert substance("out") == substance("whole")
    run(config, "--out", "out", "--fresh")
    assert substance("out") == substance("whole")


def test_a_study_that_ran_out_of_time_resumes_and_mends_what_was_damaged_meanwhile():
    run(STUDY, "--out", "whole")
    stopped = run(STUDY, "--out", "out", "--set", "steps.noisy.budget.time=1e-9", expect=3)
    assert (
        "step `noisy`: the time budget" in stopped.err and flowsim.open_archive("out").status == "incomplete"
    )
    next(Path("out/steps/search/arrays").iterdir()).write_bytes(b"")
    assert "damaged" in run(STUDY, "--out", "out").err
    assert substance("out") == substance("whole")
    Path("out/provenance.json").write_text("")
    run(STUDY, "--out", "out", expect=2)
    run(STUDY, "--out", "out", "--fresh")
    assert substance("out") == substance("whole")


def kill_once(config, folder, path):
    """As soon as a record stands in that file."""
    words = [sys.executable, "-m", "flowsim", "run", config, "--out", folder]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(OSError):
                if Path(folder, path).stat().st_size:
                    child.kill()
            time.sleep(0.001)
    assert flowsim.open_archive(folder).status == "incomplete"
    commands.flowsim("show", folder, expect=0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "moments"),
    [
        ("h2_curve", ["steps/search/traces/point-2.jsonl", "steps/noisy/.flowsim/points.jsonl"]),
        ("qaoa_depths", ["traces/point-8.jsonl"]),
        ("disordered_quench", [".flowsim/points.jsonl"]),
    ],
)
def test_an_example_gives_one_archive_however_it_is_run(name, moments):
    pytest.importorskip("distributed")
    config = CONFIGS / f"{name}.yaml"
    commands.flowsim("run", config, "--out", "whole", expect=0)
    for moment in moments:
        kill_once(config, "killed", moment)
    commands.flowsim("run", config, "--out", "killed", expect=0)
    commands.flowsim("run", config, "--out", "workers", "--workers", 2, expect=0)
    assert substance("killed") == substance("whole") == substance("workers")
    if not moments[1:]:
        for shard in range(4):
            commands.flowsim("run", config, "--shard", f"{shard}/4", "--out", f"shard{shard}", expect=0)
        commands.flowsim("merge", *Path().glob("shard*"), "--out", "merged", expect=0)
        assert substance("merged") == substance("whole")


def test_merge_names_missing_shards_and_run_finishes_the_archive(computed):
    run(SWEEP, "--out", "whole")
    for shard in (0, 1, 3):
        run(SWEEP, "--shard", f"{shard}/4", "--out", f"s{shard}")
    assert [point.index for point in flowsim.open_archive("s1").points] == [1, 5]
    run(SWEEP, "--shard", "1/4", "--out", "s1", "--fresh")
    assert "holds shard 1/4" in run(SWEEP, "--shard", "2/4", "--out", "s1", expect=2).err
    run(changed(SWEEP, "seed", 1), "--shard", "2/4", "--out", "other")
    assert "another experiment" in commands.flowsim("merge", "s0", "other", "--out", "merged", expect=2).err
    assert not Path("merged").exists()
    before = commands.contents("s0")
    assert (
        "missing shard: 2/4"
        in commands.flowsim("merge", "s3", "s0", "s1", "s1", "--out", "merged", expect=1).err
    )
    computed.clear()
    run(SWEEP, "--out", "merged")
    assert computed == {"merged": [{"h": 1, "a": 0.3}]}
    assert substance("merged") == substance("whole") and commands.contents("s0") == before
    next(Path("s0").glob("arrays/*")).write_bytes(b"")
    assert "damaged" in commands.flowsim("merge", "s0", "--out", "more", expect=2).err
    assert "without `steps`" in run(STUDY, "--shard", "0/2", expect=2).err


def test_a_shard_may_have_no_points():
    for shard in range(8):
        run(SWEEP, "--shard", f"{shard}/8")
    assert (
        len(
            commands.flowsim("merge", *Path("runs").iterdir(), "--out", "all", "--json", expect=0).json[
                "points"
            ]
        )
        == 6
    )


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        ({"ID": 2, "COUNT": 4, "MIN": 0, "MAX": 3, "STEP": 1}, (2, 4)),
        ({"ID": 4, "COUNT": 4, "MIN": 1, "MAX": 4, "STEP": 1}, (3, 4)),
        ({"ID": 20, "COUNT": 3, "MIN": 10, "MAX": 30, "STEP": 10}, (1, 3)),
        ({"ID": 5, "COUNT": 3, "MIN": 1, "MAX": 7, "STEP": 1}, None),
        ({}, None),
    ],
)
def test_a_job_arrays_variables_name_the_shard(variables, shard):
    environment = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in variables.items()}
    if shard:
        assert parse_shard("slurm", environment) == shard
    else:
        with pytest.raises(flowsim.ConfigError):
            parse_shard("slurm", environment)


def test_restarts_leave_a_local_minimum_and_a_warm_start_is_interpolated():
    gates = [{"ry": 0, "params": "a"}, {"ry": 1, "params": "4 * a"}]
    config = {
        "parameters": {"a": 0.7},
        "circuit": {"qubits": 2, "gates": gates},
        "outputs": {"e": {"expectation": "Z0 - Z1"}},
    }
    single, best = (
        flowsim.run(config | {"minimize": {"output": "e", "restarts": count}}) for count in (1, 40)
    )
    assert single.values("e")[0] > -1.5 and best.values("e") == pytest.approx([-2])
    gates = [{"repeat": "p", "as": "k", "gates": [{"ry": "k", "params": "w(k) - k"}]}]
    config = {
        "parameters": {"w": {"size": "p", "uniform": [1, 2]}},
        "circuit": {"qubits": 3, "gates": gates},
        "outputs": {"e": {"expectation": "Z0 + Z1 + Z2"}},
        "sweep": {"p": [2, 3]},
        "minimize": {"output": "e", "warm_start": True},
    }
    archive = flowsim.run(config)
    first, last = archive.points[0].optimum["w"]
    assert archive.trace(1)[0].parameters == pytest.approx((first, (first + last) / 2, last))
    assert flowsim.evaluate(config).optimum["w"][1] == archive.points[1].optimum["w"]


def test_spsa_finds_the_minimum_of_a_sampled_objective():
    keys = {"method": "statevector", "trajectories": 50, "noise": [{"after": "cx", "depolarizing": 0.05}]}
    config = {key: STUDY[key] for key in ("parameters", "circuit", "outputs")} | keys
    (point,) = flowsim.run(config | {"minimize": {"output": "e", "over": "a", "optimizer": "spsa"}}).points
    assert point.optimisation.converged and point.optimum["a"] == pytest.approx(-3 * np.pi / 4, abs=0.05)


def test_results_as_tables_and_arrays():
    pytest.importorskip("xarray")
    archive = flowsim.run(STUDY)
    frame, tree = archive.to_pandas(), archive.to_xarray()
    assert list(frame["step"]) == ["search"] * 2 + ["flip"] * 2 + ["noisy"] * 4
    assert all(frame[name].dtype.kind == "f" for name in ("h", "scale", "e", "optimum.a", "n[11]"))
    noisy = archive.steps["noisy"]
    assert tree["noisy"]["e"].dims == ("h", "scale") and tree["noisy"]["clean"].dims == ("h",)
    assert tree["noisy"]["e"].sel(h=1, scale=2) == noisy.values("e")[3]
    assert (tree["noisy"]["n"].sum("n.bitstring") == 20).all()
    assert list(noisy.to_pandas("clean")["clean"]) == [row.value for row in noisy.summaries["clean"]]
    gates = [{"repeat": 3, "gates": [{"ry": 0, "params": "a * h"}, {"snapshot": "t"}]}]
    listed = {"circuit": {"qubits": 2, "gates": gates}, "sweep": [{"a": 1, "h": 1}, {"a": 2, "h": 3}]}
    archive = flowsim.run(listed | {"outputs": {"z": {"expectation": {"each": "z"}, "at": "t"}}})
    series = archive.to_xarray()["z"]
    assert series.dims == ("point", "z.t", "z.index") and list(series["h"]) == [1, 3]
    assert float(series[1, 2, 0]) == archive.to_pandas()["z[2][0]"][1] == pytest.approx(np.cos(18))
