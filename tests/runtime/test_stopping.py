import signal
import time

import pytest

import flowsim
from flowsim.planner import experiment
from flowsim.runtime import stopping
from flowsim.runtime.stopping import Deadline, Interrupted, OutOfTime, signals_interrupt


def wait():
    for _ in range(3000):
        time.sleep(0.01)


def test_a_signal_that_lands_in_a_finaliser_is_not_lost():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted) as stop, signals_interrupt():
        Unlucky()
        wait()
    assert stop.value.exit_code == 130


def test_an_alarm_that_lands_in_a_finaliser_is_not_lost():
    class Slow:
        def __del__(self):
            wait()

    with pytest.raises(OutOfTime), Deadline(0.05).enforced():
        Slow()
        wait()


def test_a_signals_echo_does_not_break_off_the_saving_and_the_handlers_are_put_back():
    before = signal.getsignal(signal.SIGTERM)
    with signals_interrupt():
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_library_that_turns_the_interruption_into_its_own_error_is_seen_through():
    with pytest.raises(Interrupted), signals_interrupt():
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException as stop:
            raise ImportError from stop


BELL = {"circuit": {"generator": "ghz", "qubits": 2}, "outputs": {"z": {"expectation": "Z0"}}}


@pytest.mark.parametrize(
    ("call", "config"),
    [
        (flowsim.run, BELL),
        (flowsim.run, {"steps": {"first": BELL}}),
        (flowsim.evaluate, BELL),
        (flowsim.evaluate, BELL | {"sweep": {"seed": [1, 2]}}),
    ],
)
def test_the_time_budget_ends_a_long_planning_and_leaves_no_folder(call, config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stopping, "_PLANNING_SECONDS", 0.0)
    monkeypatch.setattr(experiment, "choose", lambda *_, **__: wait())
    with pytest.raises(flowsim.BudgetError, match="ran out before any point"):
        call(config | {"budget": {"time": "0.2 s"}})
    assert not list(tmp_path.iterdir())
