import json
import math
import os
import pty
import re
import signal
import subprocess
import sys
import time

import pytest

import flowsim as api
from flowsim.archive.lock import locked
from flowsim.cli import progress
from flowsim.codes import Code
from flowsim.config.bundle import digest_of
from flowsim.runtime.point_runner import PointRunner
from flowsim.workflow.run import RunOptions, run_experiment
from flowsim.workflow.source import ThisProcess
from tests.commands import BELL, SEARCH, SWEEP, archive_of, contents, findings, flowsim, forge, write_config

LOSSY = """\
device: cpu
method: mps
circuit: {generator: brickwork, qubits: 8, depth: 8}
outputs: {z: {expectation: Z3}}
mps: {max_bond: 2}
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def before_each_point(monkeypatch):
    """Call a function with each point's index before that point runs."""
    run = PointRunner.run

    def install(action):
        def intercepted(runner, planned, *rest):
            action(planned.point.index)
            return run(runner, planned, *rest)

        monkeypatch.setattr(PointRunner, "run", intercepted)
        monkeypatch.setattr(ThisProcess, "most_together", 1)

    return install


def raising(at, error):
    def action(index):
        if index == at:
            raise error

    return action


def test_a_run_prints_a_table_with_a_histogram_and_archives_under_its_name_and_hash(tmp_path):
    ran = flowsim("run", write_config(tmp_path, BELL, "bell.yaml"), expect=0)
    assert "zz = 1 (exact)" in ran.out
    assert len(re.findall(r"^  (00|11)  \d{3}  █+", ran.out, re.MULTILINE)) == 2
    (archive,) = (tmp_path / "runs").iterdir()
    assert re.fullmatch(r"bell-[0-9a-f]{12}", archive.name) and archive.name in ran.err


def test_json_is_the_archives_results_and_nothing_else(tmp_path, before_each_point):
    before_each_point(lambda index: print("a library's chatter"))
    ran = flowsim("run", write_config(tmp_path, SWEEP), "--json", "--out", "a", expect=0)
    assert ran.json == json.loads((tmp_path / "a" / "results.json").read_text())
    assert ran.json == flowsim("show", "a", "--json").json
    assert (ran.json["format"], ran.json["status"]) == (1, "complete")
    point = ran.json["points"][0]
    assert point["outputs"]["z"].items() >= {"accuracy": "exact"}.items()
    assert point["outputs"]["z"]["value"] == pytest.approx(math.cos(0.2))
    assert point["settings"] == {"theta": 0.2}


@pytest.mark.parametrize(
    ("text", "options", "code"),
    [
        (BELL + "methd: mps\n", [], 2),
        (BELL + "sweep: {circuit.qubits: [2, 1]}\n", [], 2),
        (BELL, ["--set", "nothing"], 2),
        (BELL, ["--no-such-option"], 2),
        ("circuit: {generator: brickwork, qubits: 64, depth: 64}\nmethod: statevector\ndevice: cpu\n", [], 3),
    ],
)
def test_a_refused_run_writes_nothing_and_json_says_why(tmp_path, text, options, code):
    config = write_config(tmp_path, text)
    ran = flowsim("run", config, "--json", *options, expect=code)
    assert (ran.json["status"], ran.json["exit_code"]) == ("error", code)
    assert ran.json["errors"][0]["message"] in ran.err
    assert list(tmp_path.iterdir()) == [config]


def test_bad_input_that_shows_only_as_the_circuit_runs_leaves_nothing_either(tmp_path, before_each_point):
    before_each_point(raising(0, api.ConfigError.of(Code.LIMIT, "too many turns")))
    config = write_config(tmp_path, SEARCH)
    assert "too many turns" in flowsim("run", config, expect=2).err
    assert list(tmp_path.iterdir()) == [config]


def test_a_second_run_reprints_and_changes_nothing(tmp_path, before_each_point):
    config = write_config(tmp_path, SWEEP)
    first = flowsim("run", config, expect=0)
    files = contents(tmp_path / "runs")
    before_each_point(lambda index: pytest.fail("computed again"))
    second = flowsim("run", config, "--set", "budget.time=1h", expect=0)
    assert second.out == first.out and "already complete" in second.err
    assert contents(tmp_path / "runs") == files


def test_expect_is_judged_anew_and_the_archive_follows_the_config(tmp_path):
    archive = archive_of(tmp_path, BELL + "expect: {zz: {value: 0.5}}\n", expect=4)
    results = (archive / "results.json").read_bytes()
    archive_of(tmp_path, BELL + "expect: {zz: {value: 0.5}}\n", expect=4)
    archive_of(tmp_path, BELL + "expect: {zz: {value: 1}}\nauthors: [Late Comer]\n")
    assert (archive / "results.json").read_bytes() == results
    assert [verdict.passed for verdict in api.open_archive(archive).checks] == [True]
    assert "Late Comer" in (archive / "ro-crate-metadata.json").read_text()
    flowsim("verify", archive, expect=0)


def test_a_miss_names_its_line_and_the_numbers(tmp_path):
    ran = flowsim("run", write_config(tmp_path, BELL + "expect:\n  zz: {value: 0.5, atol: 0.1}\n"), expect=4)
    assert re.search(r"experiment.yaml:7:\d+: error\[K001\] `zz` is 1, but 0.5 is expected", ran.err)
    assert "0 of 1 check passed" in ran.out


def test_truncation_warns_and_min_fidelity_fails_also_on_a_reprint(tmp_path):
    config = write_config(tmp_path, LOSSY)
    assert "W005" in flowsim("run", config, expect=0).err
    for _ in range(2):
        ran = flowsim("run", config, "--set", "mps.min_fidelity=0.9", "--json", expect=4)
        assert "K002" in ran.err and ran.json["points"][0]["outputs"]["z"]["accuracy"] == "truncated"


def test_an_optimiser_that_did_not_converge_is_reported(tmp_path):
    ran = flowsim("run", write_config(tmp_path, SEARCH), "--set", "minimize.max_iterations=3", expect=0)
    assert "W007" in ran.err and "did not converge" in ran.out


def test_a_failed_point_is_recorded_the_rest_go_on_and_it_alone_is_tried_again(tmp_path, before_each_point):
    before_each_point(raising(2, api.RunError.of(Code.ENGINE, f"lost {tmp_path}/thing")))
    config = write_config(tmp_path, SWEEP)
    ran = flowsim("run", config, "--json", "--out", "a", expect=1)
    assert [point["status"] for point in ran.json["points"]] == ["ok", "ok", "failed", "ok", "ok", "ok"]
    assert (ran.json["status"], ran.json["points"][2]["error"]) == ("failed", "lost thing")
    assert "point 2 (theta=0.6)" in ran.err
    flowsim("verify", "a", expect=0)
    tried = []
    before_each_point(tried.append)
    flowsim("run", config, "--out", "a", expect=0)
    assert tried == [2]
    assert findings(tmp_path / "a") == findings(archive_of(tmp_path, SWEEP))


def test_fresh_results_with_a_failed_point_do_not_replace_complete_ones(tmp_path, before_each_point):
    archive = archive_of(tmp_path, SWEEP)
    results = (archive / "results.json").read_bytes()
    before_each_point(raising(2, api.RunError.of(Code.ENGINE, "lost")))
    archive_of(tmp_path, SWEEP, "--fresh", expect=1)
    assert (archive / "results.json").read_bytes() == results


def test_a_fault_of_flowsims_own_is_one_message_and_no_traceback(tmp_path, before_each_point, capsys):
    from flowsim.cli import main

    before_each_point(raising(0, ZeroDivisionError("oops")))
    assert main(["run", str(write_config(tmp_path, BELL))]) == 1
    assert "unexpected ZeroDivisionError: oops" in capsys.readouterr().err


def test_a_point_that_outgrows_the_memory_exits_3(tmp_path, before_each_point):
    before_each_point(raising(0, api.BudgetError.of(Code.MEMORY, "too big")))
    assert flowsim("run", write_config(tmp_path, BELL), "--json", expect=3).json["status"] == "failed"


def test_the_time_budget_stops_even_a_point_that_never_looks_and_keeps_the_rest(tmp_path, before_each_point):
    unbroken = archive_of(tmp_path, SWEEP)
    before_each_point(lambda index: time.sleep(1000 * (index == 3)))
    config = write_config(tmp_path, SWEEP)
    ran = flowsim("run", config, "--set", "budget.time=2s", "--json", "--out", "a", expect=3)
    assert (ran.json["status"], len(ran.json["points"])) == ("incomplete", 3)
    assert "3 of 6 points" in ran.err
    flowsim("verify", "a", expect=4)
    before_each_point(lambda index: None)
    assert "3 of 6 points are finished" in flowsim("run", config, "--out", "a", expect=0).err
    assert findings(tmp_path / "a") == findings(unbroken)
    assert len(api.open_archive("a").provenance.attempts) == 2


def test_a_fresh_run_keeps_its_points_if_planning_it_again_takes_too_long(
    tmp_path, before_each_point, monkeypatch
):
    config, plan, delays = write_config(tmp_path, SWEEP), ThisProcess.plan, iter([1000])
    flowsim("run", config, "--out", "a", expect=0)
    before_each_point(raising(2, KeyboardInterrupt()))
    flowsim("run", config, "--out", "a", "--fresh", expect=130)
    before_each_point(lambda index: None)
    monkeypatch.setattr(ThisProcess, "plan", lambda *given: time.sleep(next(delays, 0)) or plan(*given))
    late = flowsim("run", config, "--out", "a", "--fresh", "--set", "budget.time=1s", expect=3)
    assert "before any point" in late.err
    assert "2 of 6 points are finished" in flowsim("run", config, "--out", "a", "--fresh", expect=0).err


def test_a_resumed_run_keeps_its_automatic_choices_or_exits_3(tmp_path, before_each_point):
    before_each_point(raising(1, KeyboardInterrupt()))
    config = write_config(tmp_path, SWEEP.replace("device: cpu", "device: auto"))
    flowsim("run", config, "--out", "a", expect=130)
    before_each_point(lambda index: None)
    plan = tmp_path / "a" / "plan.json"
    recorded = json.loads(plan.read_text())
    plan.write_text(json.dumps({"points": [point | {"device": "gpu:63"} for point in recorded["points"]]}))
    assert "--fresh" in flowsim("run", config, "--out", "a", expect=3).err
    kept = {"method": "mps", "max_bond": 7}
    plan.write_text(json.dumps({"points": [point | kept for point in recorded["points"]]}))
    points = flowsim("run", config, "--out", "a", "--json", expect=0).json["points"]
    assert {point["method"] for point in points[1:]} == {"mps"}
    assert api.open_archive("a").plan["points"][1]["max_bond"] == 7


def test_points_may_arrive_in_any_order(tmp_path):
    class Backwards(ThisProcess):
        def run(self, pending, context):
            return super().run(pending[::-1], context)

    run_experiment(api.load(write_config(tmp_path, SWEEP)), RunOptions(tmp_path / "a", source=Backwards()))
    assert findings(tmp_path / "a") == findings(archive_of(tmp_path, SWEEP))


@pytest.mark.parametrize("fresh", [[], ["--fresh"]])
def test_a_folder_that_holds_anything_else_is_never_overwritten(tmp_path, fresh):
    archive = archive_of(tmp_path, SWEEP)
    config = tmp_path / "source" / "experiment.yaml"
    (tmp_path / "source" / "line.edges").write_text("0 2\n")
    before = contents(tmp_path)
    assert "another experiment" in flowsim("run", config, "--out", archive, *fresh, expect=2).err
    assert "other files" in flowsim("run", config, "--out", tmp_path / "source", *fresh, expect=2).err
    flowsim("run", config, "--out", config, *fresh, expect=2)
    assert contents(tmp_path) == before


def test_another_version_of_flowsim_is_another_experiment(tmp_path):
    archive = archive_of(tmp_path, BELL)
    experiment = api.load(tmp_path / "source" / "experiment.yaml")
    other = digest_of(experiment.identity, "9.0.0")
    forge(
        archive,
        "provenance.json",
        lambda text: text.replace(experiment.digest, other).replace(experiment.family, other),
    )
    with pytest.raises(api.ConfigError, match="another experiment"):
        api.run(experiment, out=archive)


def test_fresh_leaves_a_users_own_files_in_the_folder(tmp_path):
    archive = archive_of(tmp_path, BELL)
    (archive / "notes.txt").write_text("mine")
    flowsim(
        "run", write_config(tmp_path, "name: x\n" + BELL, "b.yaml"), "--out", archive, "--fresh", expect=0
    )
    assert flowsim("verify", archive, expect=4).err.count("K003") == 1
    assert (archive / "notes.txt").read_text() == "mine"


def test_a_second_run_on_a_folder_is_refused_while_the_first_lives(tmp_path):
    config = write_config(tmp_path, BELL)
    with locked(tmp_path / "a", api.load(config)):
        assert "R004" in flowsim("run", config, "--out", "a", expect=2).err
    flowsim("run", config, "--out", "a", expect=0)


def test_progress_is_plain_lines_with_the_time_left_when_stderr_is_no_terminal(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 0.0)
    message = flowsim("run", write_config(tmp_path, SWEEP), expect=0).err
    assert re.search(r"^\d/6 points \(\d+%\), about \d+ s left$", message, re.MULTILINE)
    assert "\r" not in message and "\x1b" not in message


def test_a_run_prints_no_progress_before_the_first_line_is_due(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 3600.0)
    assert flowsim("run", write_config(tmp_path, SWEEP), "--out", "a", expect=0).err == "archive: a\n"


@pytest.mark.slow
def test_a_real_process_draws_a_bar_on_a_terminal_holds_its_folder_and_ends_on_sigterm(tmp_path):
    config = write_config(tmp_path, SWEEP.replace("points: 6", "points: 5000"))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "flowsim", "run", config, "--out", "a", "--json"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        drawn = b""
        while not re.search(rb"\b[1-9]\d*/5000 points", drawn):
            drawn += os.read(screen, 4096)
        process.send_signal(signal.SIGSTOP)
        refused = flowsim("run", config, "--out", "a")
        process.terminate()
        process.send_signal(signal.SIGCONT)
        results = json.loads(process.stdout.read())
    os.close(screen)
    assert "R004" in refused.err and b"\x1b[" in drawn
    assert (process.returncode, results["status"]) == (143, "incomplete") and results["points"]


def test_users_text_reaches_the_terminal_as_text(tmp_path):
    config = write_config(tmp_path, 'name: "[red]../x\\e[2J"\n' + BELL)
    ran = flowsim("run", config, expect=0)
    assert ran.out.startswith("[red]../x\\x1b[2J: complete")
    assert [path.name[:9] for path in (tmp_path / "runs").iterdir()] == ["red-..-x-"]
