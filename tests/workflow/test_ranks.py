"""`mpiexec flowsim …` through the front door. Starting ranks takes seconds, so each launch checks much."""

import json
import math
import shutil
import signal
import sys

import numpy as np
import pytest

from flowsim.methods.statevector.mpi.launch import Launch, launch
from tests import ranks
from tests.commands import BELL, flowsim, write_config

EVERY_OUTPUT = """\
parameters: {theta: {size: 13, uniform: [0, 3]}, phi: 0.3}
circuit:
  qubits: 13
  initial_state: start.npy
  gates:
    - repeat: 2
      gates:
        - {ry: all, params: theta}
        - cx: ring
        - {rzz: chain, params: phi}
        - {swap: [0, 12]}
        - snapshot: step
outputs:
  energy: {expectation: Z0 Z12 + 0.5 X12 Y11 X0 - Y3}
  along: {expectation: {each: X}, at: step}
  some: {probabilities: ["0000000000011", "1010101010101"]}
  all: {probabilities: all, qubits: [12, 0, 5, 11]}
  amplitudes: {amplitudes: ["0000000000001", "1111111111111"]}
  entropy: {entropy: [1, 4, 10, 11, 12]}
  state: {state: true}
sweep:
  phi: [0.3, 1.1]
"""

DYNAMIC_QASM = """\
OPENQASM 3.0;
include "stdgates.inc";
qubit[4] q;
bit[4] c;
ry(0.9) q[3]; h q[2]; cx q[2], q[0]; cx q[3], q[2]; h q[3];
c[3] = measure q[3];
c[2] = measure q[2];
if (c[2]) x q[0];
if (c[3]) z q[0];
reset q[3];
cx q[0], q[3];
c[0] = measure q[0];
c[1] = measure q[3];
"""

DYNAMIC = """\
circuit: {qasm: dynamic.qasm}
outputs:
  z: {expectation: Z3 + X0 X3}
  all: {probabilities: all}
  shots: {counts: 500}
"""

NOISY = """\
method: statevector
trajectories: 20
circuit: {qubits: 4, gates: [{ry: all, params: 0.7}, {cx: ring}, {rx: all, params: 0.4}]}
noise:
  - {after: cx, depolarizing: 0.05}
  - {after: rx, amplitude_damping: 0.1}
  - {readout: 0.02}
outputs:
  zz: {expectation: Z0 Z3 + X3}
  shots: {counts: 40}
"""

SEARCH = """\
parameters: {theta: [0.1, 0.2, 0.3, 0.4]}
circuit: {qubits: 4, gates: [{ry: all, params: theta}, {cx: ring}]}
outputs:
  energy: {expectation: Z0 Z3 + 0.5 X3 + 0.7 X2 X3 + 0.3 Z1 + 0.2 Y0 Y2}
minimize: {output: energy, over: [theta], max_iterations: 4}
"""

MANY_POINTS = """\
parameters: {theta: 0}
circuit: {qubits: 12, gates: [{ry: all, params: theta}, {cx: ring}, {rx: all, params: theta}]}
outputs:
  z: {expectation: Z11 + X0 X11}
sweep:
  theta: {from: 0, to: 1, points: 60}
"""

SEVERAL_COMMANDS = """
import json, sys
from pathlib import Path
from flowsim.methods.statevector.mpi.launch import launch
from tests.commands import flowsim
folder = Path(sys.argv[1])
commands = [[word.format(rank=launch().rank) for word in command] for command in json.loads(sys.argv[2])]
answers = [vars(flowsim(*command)) for command in commands]
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
(folder / f"rank-{launch().rank}.json").write_text(json.dumps({"answers": answers, "peak": int(peak) << 10}))
"""


def configs_in(folder):
    folder.mkdir()
    start = np.random.default_rng(0).normal(size=2 << 13).view(complex)
    np.save(folder / "start.npy", start / np.linalg.norm(start))
    (folder / "dynamic.qasm").write_text(DYNAMIC_QASM)
    texts = {"every": EVERY_OUTPUT, "dynamic": DYNAMIC, "noisy": NOISY, "search": SEARCH, "bell": BELL}
    return {name: write_config(folder, text, f"{name}.yaml") for name, text in texts.items()}


def on_ranks(count, folder, commands):
    """Rank 0's answer to each command, and each rank's peak. No other rank may print or fail."""
    listed = json.dumps([list(map(str, command)) for command in commands])
    ran = ranks.finish(ranks.start(count, "-c", SEVERAL_COMMANDS, folder, listed))
    assert (ran.code, ran.out, ran.err) == (0, "", "")
    reports = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(count)]
    for report in reports[1:]:
        assert report["answers"] == [{"code": 0, "out": "", "err": ""}] * len(commands)
    return [type(ran)(**answer) for answer in reports[0]["answers"]], [report["peak"] for report in reports]


def assert_close(found, expected, atol):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_close(found[key], expected[key], atol)
    elif isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=atol, rtol=0)


def assert_same_results(archive, expected, atol=1e-12, but=()):
    found, wanted = (json.loads((one / "results.json").read_text()) for one in (archive, expected))
    assert found["status"] == "complete"
    for point, other in zip(found["points"], wanted["points"], strict=True):
        for name in other["outputs"].keys() - set(but):
            assert_close(point["outputs"][name], other["outputs"][name], atol)
        assert point["memory"]["host"]["peak"] <= point["memory"]["host"]["planned"] or atol > 1e-12
    for path in expected.glob("arrays/*"):
        assert_close(np.load(archive / "arrays" / path.name), np.load(path), atol)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The configs, and the folder of their archives from one process."""
    folder = tmp_path_factory.mktemp("alone")
    configs = configs_in(folder / "configs")
    for name, config in configs.items():
        flowsim("run", config, "--out", folder / name, "--set", "device=cpu", expect=0)
    return configs, folder


@pytest.mark.slow
@ranks.needs_mpi
@pytest.mark.skipif(sys.platform != "linux", reason="reads each rank's peak from /proc")
def test_two_and_four_ranks_give_one_process_s_results_in_less_memory(alone, tmp_path, device_name):
    configs, expected = alone
    device = "--set", f"device={device_name}"
    large = write_config(tmp_path, chains(24), "large.yaml")
    peaks = {}
    for count in (2, 4):
        folder = tmp_path / str(count)
        folder.mkdir()
        commands = [("run", config, "--out", folder / name, *device) for name, config in configs.items()]
        commands += [
            ("run", large, "--out", folder / "large", "--json", *device),
            ("plan", large, "--json", *device),
            ("run", configs["every"], "--out", folder / "every", *device),
            ("reproduce", folder / "every", "--json"),
        ]
        answers, peaks[count] = on_ranks(count, folder, commands)
        assert [answer.code for answer in answers] == [0] * len(commands), answers
        for name in configs:
            assert_same_results(folder / name, expected / name, 1e-10 if name == "search" else 1e-12)
        (point,), (plan,) = answers[-4].json["points"], answers[-3].json["points"]
        assert plan["ranks"] == count and plan["exchanges"]["bytes"] >= (16 << 24) // count // 2
        assert max(peaks[count]) <= point["memory"]["host"]["planned"]
        assert "already complete" in answers[-2].err
        assert answers[-1].json["reproduced"] and answers[-1].json["bit_for_bit_required"]
        provenance = json.loads((folder / "every" / "provenance.json").read_text())
        assert provenance["attempts"][0]["environment"]["ranks"] == count
        flowsim("verify", folder / "every", expect=0)
    if device_name == "cpu":
        # A shard falls from 128 MiB to 64.
        assert max(peaks[4]) < max(peaks[2]) - (48 << 20) and max(peaks[4][1:]) < min(peaks[2]) - (48 << 20)


def chains(qubits):
    """Each qubit is a target several times, so shards must be exchanged. The answers have a closed form."""
    angles = [0.1 + 0.02 * qubit for qubit in range(qubits)]
    angles[-2:] = 2.4, 1.9
    up = [[qubit, qubit + 1] for qubit in range(qubits - 1)]
    gates = [
        {"ry": "all", "params": "theta"},
        {"cx": up},
        {"cx": up[::-1]},
        {"cx": [pair[::-1] for pair in up[::-1]]},
    ]
    # The last chain leaves in each qubit the parity of itself and all above it.
    sources = [[0] * (qubits - 2) + top for top in ([0, 0], [0, 1], [1, 0], [1, 1])]
    amplitudes = {
        "".join(str(sum(bits[qubit:]) % 2) for qubit in range(qubits)): [
            math.prod(
                math.sin(angle / 2) if bit else math.cos(angle / 2)
                for bit, angle in zip(bits, angles, strict=True)
            ),
            0,
        ]
        for bits in sources
    }
    z = [math.prod(map(math.cos, angles[qubit:])) for qubit in range(qubits)]
    x = [math.sin(angles[qubit]) * (math.sin(angles[qubit - 1]) if qubit else 1) for qubit in range(qubits)]
    outputs = {
        "z": {"expectation": {"each": "Z"}},
        "x": {"expectation": {"each": "X"}},
        "amplitudes": {"amplitudes": list(amplitudes)},
        "top": {"counts": 4000, "qubits": [qubits - 1]},
    }
    ones = 4000 * math.sin(angles[-1] / 2) ** 2
    expect = {
        name: {"value": value, "atol": 1e-12}
        for name, value in (("z", z), ("x", x), ("amplitudes", amplitudes))
    }
    expect["top"] = {"value": {"0": 4000 - ones, "1": ones}, "atol": 150}
    circuit = {"qubits": qubits, "gates": gates}
    return json.dumps(
        {"parameters": {"theta": angles}, "circuit": circuit, "outputs": outputs, "expect": expect}
    )


@ranks.needs_mpi
@pytest.mark.gpu
def test_two_ranks_hold_thirty_qubits_on_gpus(tmp_path):
    config = write_config(tmp_path, chains(30))
    command = "run", config, "--out", tmp_path / "out", "--set", "device=gpu", "--json"
    ran = ranks.finish(ranks.start(2, "-m", "flowsim", *command))
    if ran.code == 3 and "P001" in ran.err:
        pytest.skip("the GPUs have no room for 16 GiB")
    assert ran.code == 0, ran
    (point,) = ran.json["points"]
    print(json.dumps(point))
    memory = point["memory"]["device"]
    assert 8 << 30 < memory["peak"] <= memory["planned"] < 10 << 30


@ranks.needs_mpi
def test_what_ranks_cannot_do_is_refused_once_and_leaves_no_folder(tmp_path):
    config = write_config(tmp_path, BELL)
    run = "run", config, "--out", tmp_path / "out"
    refusals = [
        ((*run, "--set", "method=mps"), 2, "only a state vector can be spread over ranks"),
        ((*run, "--set", "method=density_matrix"), 2, "only a state vector can be spread over ranks"),
        ((*run, "--set", "engine=cuquantum", "--set", "device=gpu"), 2, "only the native engine"),
        ((*run, "--workers", "2"), 2, "cannot be used under `mpiexec`"),
        ((*run, "--set", "circuit.qubits=60"), 3, "60 qubits over 2 ranks"),
        ((*run, "--set", "seed={rank}"), 2, "started with different arguments"),
        ((*run, "--no-such-option"), 2, "--no-such-option"),
        (("run", tmp_path / "absent.yaml"), 2, "absent.yaml"),
    ]
    answers, _ = on_ranks(2, tmp_path, [command for command, _, _ in refusals])
    for answer, (_, code, cause) in zip(answers, refusals, strict=True):
        assert answer.code == code and cause in answer.err and answer.err.count("error[") == 1, answer
    assert not (tmp_path / "out").exists()


@ranks.needs_mpi
def test_three_ranks_are_refused(tmp_path):
    ran = ranks.finish(
        ranks.start(3, "-m", "flowsim", "run", write_config(tmp_path, BELL), "--out", tmp_path / "out")
    )
    assert ran.code == 2 and ran.err.count("must be a power of two, not 3") == 1, ran
    assert not (tmp_path / "out").exists()


FAILING_RANK = """
import sys
from flowsim.cli import main
from flowsim.methods.statevector.mpi import launch, link
def trade(*arguments):
    raise OSError("the link is down")
if launch.launch().rank:
    link.Link.trade = trade
sys.exit(main())
"""


@pytest.mark.slow
@ranks.needs_mpi
def test_failing_ranks_end_all_with_one_message(tmp_path):
    config = write_config(tmp_path, chains(14))
    ran = ranks.finish(ranks.start(4, "-c", FAILING_RANK, "run", config, "--out", tmp_path / "out"))
    assert ran.code == 1 and ran.err.count("rank 1 failed with OSError: the link is down") == 1, ran
    assert ran.err.count("error[") == 1 and "Traceback" not in ran.err and "MPI_Abort" not in ran.err
    assert json.loads((tmp_path / "out" / "results.json").read_text())["status"] == "failed"


SLOW_POINTS = """
import sys, time
from flowsim.cli import main
from flowsim.methods.statevector.mpi import link
trade = link.Link.trade
link.Link.trade = lambda *arguments: time.sleep(0.25) or trade(*arguments)
sys.exit(main())
"""


@pytest.mark.slow
@ranks.needs_mpi
def test_a_signal_and_a_time_budget_stop_all_ranks_and_the_run_resumes(tmp_path):
    config, out = write_config(tmp_path, "device: cpu\n" + MANY_POINTS), tmp_path / "out"
    job = ranks.start(2, "-c", SLOW_POINTS, "run", config, "--out", out)
    while "/60 points" not in (line := job.stderr.readline()) or line.startswith("0/"):
        assert line, ranks.finish(job)
    job.send_signal(signal.SIGTERM)
    ran = ranks.finish(job)
    assert ran.code == 143 and ran.err.count("terminated") == 1 and "Traceback" not in ran.err, ran
    ran = ranks.finish(
        ranks.start(2, "-c", SLOW_POINTS, "run", config, "--out", out, "--set", "budget.time=3 s")
    )
    assert ran.code == 3 and ran.err.count("the time budget of 3 s ran out") == 1, ran
    ran = ranks.finish(ranks.start(4, "-m", "flowsim", "run", config, "--out", out))
    assert ran.code == 0 and "resuming" in ran.err and ": 0 of 60" not in ran.err, ran
    flowsim("run", config, "--out", tmp_path / "alone", expect=0)
    assert_same_results(out, tmp_path / "alone")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"PMI_RANK": "0", "PMI_SIZE": "1"}, None),
        ({"PMI_RANK": "3", "PMI_SIZE": "4"}, Launch(3, 4)),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, Launch(1, 2)),
        ({"PMIX_RANK": "5", "SLURM_STEP_NUM_TASKS": "8"}, Launch(5, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),
        ({"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "4"}, Launch(2, 4)),
        ({"PALS_RANKID": "1", "PALS_WORLD_SIZE": "2"}, Launch(1, 2)),
        ({"PMI_RANK": "3", "PMI_SIZE": "4", "FLOWSIM_MPI": "off"}, None),
    ],
)
def test_ranks_are_known_by_the_launcher_s_variables(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launch() == expected


OPEN_MPI = shutil.which("mpiexec.openmpi")


@ranks.needs_mpi
@pytest.mark.parametrize(
    "launcher",
    [
        [ranks.MPIEXEC, "-pmi-port"],
        pytest.param(
            [
                "env",
                "MPI4PY_LIBMPI=libmpi.so.40",
                OPEN_MPI,
                "--allow-run-as-root",
                "--oversubscribe",
                "--mca",
                "btl",
                "self,vader",
            ],
            marks=pytest.mark.skipif(not OPEN_MPI, reason="needs Open MPI"),
        ),
    ],
    ids=["a launcher that gives no size", "Open MPI"],
)
def test_other_launchers_start_ranks_that_share_one_state(tmp_path, launcher):
    config = write_config(
        tmp_path, BELL.replace("qubits: 2", "qubits: 12").replace("1]}", "11]}") + "method: statevector"
    )
    command = ["-m", "flowsim", "run", config, "--out", tmp_path / "a", "--json"]
    ran = ranks.finish(ranks.start(2, *command, launcher=launcher))
    assert ran.code == 0, ran
    assert json.loads((tmp_path / "a" / "plan.json").read_text())["points"][0]["ranks"] == 2
    assert set(ran.json["points"][0]["outputs"]["shots"]["value"]) == {"0" * 12, "1" + "0" * 10 + "1"}


def test_without_mpi4py_rank_0_gives_the_install_command_and_a_plan_needs_none(tmp_path, monkeypatch):
    config = write_config(tmp_path, chains(30))
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    (plan,) = flowsim("plan", config, "--ranks", 64, "--machine", "h100", "--json", expect=0).json["points"]
    assert {"name": "state", "bytes": 16 << 24}.items() <= next(
        row for row in plan["allocations"] if row["name"] == "state"
    ).items()
    assert (
        "in which each rank sends"
        in flowsim("plan", config, "--ranks", 64, "--machine", "h100", expect=0).out
    )
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setenv("PMI_RANK", "0")
    assert 'pip install ".[mpi]"' in flowsim("run", config, "--out", tmp_path / "out", expect=3).err
    monkeypatch.setenv("PMI_RANK", "1")
    assert flowsim("run", config, "--out", tmp_path / "out", expect=0).err == ""
    assert not (tmp_path / "out").exists()
