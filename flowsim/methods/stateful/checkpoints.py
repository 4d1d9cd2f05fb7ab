"""Lets a long task be stopped, and go on later to the same result.

Given the same answers from its states, a task makes the same calls. So a checkpoint holds those answers, and
the states as they then stood. On resuming, the task starts over and is answered from that log, at no cost,
until it comes to the call that was under way.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, TypeVar, cast

import numpy as np

from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Block, Circuit
from flowsim.methods.stateful.checkpoint_files import Checkpoint, decoded, encoded, write_checkpoint
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.methods.stateful.program import Job
from flowsim.methods.stateful.protocol import ResumableState
from flowsim.methods.stateful.signals import HeldSignals
from flowsim.methods.stateful.starts import Starts
from flowsim.records.text import MIB
from flowsim.version import VERSION

LEAST_INTERVAL_SECONDS = 30.0
LEAST_WORK_SECONDS = 0.5
"""Less is not worth keeping when a run is stopped."""
_INTERVAL_OVER_WRITING = 25
_DISK_BYTES_PER_SECOND = 200e6
"""Until the first checkpoint has shown the disk's own rate."""
_MOST_LOG_BYTES, _MOST_ANSWER_BYTES = 256 * MIB, MIB
_LEAST_GRACE_SECONDS, _MOST_GRACE_SECONDS = 2.0, 20.0
"""How long a signal waits for a moment at which the states can be saved."""
_PROPERTIES = ("truncation", "truncated", "distance")

T = TypeVar("T")


class _Stale(Exception):
    """The task makes other calls than the log holds."""


def with_checkpoints(job: Job, run: Callable[[Job], T]) -> T:
    """For an engine with a `layout`, whose states are ResumableStates."""
    context, engine = job.context, cast(Any, job.engine)
    assert context.notes
    task = [context.stream(job.row), context.stem(job.row), job.task.label, list(job.task.requests)]
    parts = [VERSION, engine.layout, task, context.size, context.shrunk, job.held_states, job.min_fidelity]
    path = context.notes / f"{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]}.checkpoint"
    with suppress(_Stale):
        return _Journal(job, path, Checkpoint.at(path)).run(run)
    return _Journal(job, path, None).run(run)


class _Journal:
    def __init__(self, job: Job, path: Path, earlier: Checkpoint | None) -> None:
        self._job, self._path, self._earlier = job, path, earlier
        self.state_type: type = cast(Any, job.engine).state_type
        self.states: dict[int, ResumableState | None] = {}
        """None while the log answers for it."""
        self.position: Any = None
        """How far the call under way has come."""
        self._properties: dict[tuple[int, str], Any] = {}
        self._log = SpooledTemporaryFile(MIB)  # noqa: SIM115
        self._made, self._fraction, self._is_safe, self._is_usable = 0, 0.0, True, True
        self._began = self._saved_at = self._seen_at = time.monotonic()
        self._due, self._rate = self._began + LEAST_INTERVAL_SECONDS, _DISK_BYTES_PER_SECOND
        self._signals = HeldSignals(_LEAST_GRACE_SECONDS)

    def run(self, run: Callable[[Job], T]) -> T:
        """A long task that has ended leaves its log, as later tasks of its point may yet be stopped."""
        starts, context = cast(Starts, _FirstStates(self, self._job.starts)), self._job.context
        try:
            with self._signals:
                found = run(replace(self._job, starts=starts, context=replace(context, tick=self._tick)))
                was_long = self._path.exists() or time.monotonic() - self._began > LEAST_INTERVAL_SECONDS
                if was_long and self._is_usable and not self._earlier:
                    self._save(0.0)
                return found
        finally:
            self._log.close()
            if self._earlier:
                self._earlier.close()

    def new_state(self, name: str, make: Callable[[], Any]) -> "_Recorded":
        number = self._made = self._made + 1
        self.call(name, lambda: self.states.update({number: make()}))
        self.states.setdefault(number, None)
        return _Recorded(self, number)

    def property_of(self, number: int, name: str) -> Any:
        """Every output asks for it, so it is logged only once until the next other call."""
        if (number, name) not in self._properties:
            self._properties[number, name] = self.call(name, lambda: getattr(self.states[number], name))
        return self._properties[number, name]

    def call(self, name: str, work: Callable[[], T]) -> T:
        if name not in _PROPERTIES:
            self._properties.clear()
        if self._earlier and (line := self._earlier.log.readline()):
            logged, answer = json.loads(line)
            if logged != name:
                raise _Stale
            self._log.write(line)
            return cast(T, decoded(answer))
        if self._earlier:
            self._revive(self._earlier)
        self._is_safe = False
        try:
            found = work()
        except BaseException:
            self._is_usable = False
            raise
        self.position, self._is_safe = None, True
        # A saved state's file does not outlast the run.
        is_kept = not isinstance(found, Path) and _size_of(found) <= _MOST_ANSWER_BYTES
        self._is_usable = self._is_usable and is_kept and self._log.tell() < _MOST_LOG_BYTES
        if self._is_usable:
            self._log.write(json.dumps([name, encoded(found)]).encode() + b"\n")
        return found

    def in_steps(self, name: str, steps: Callable[[Any], Iterator[Any]], tick: Callable[[Any], None]) -> None:
        """`steps` goes on from a position, and gives each later one at which the state can be saved."""

        def work() -> None:
            with closing(cast(Any, steps(self.position))) as positions:
                for self.position in positions:
                    self._is_safe = True
                    tick(self.position)
                    self._is_safe = False

        self.call(name, work)

    def close_state(self, number: int) -> None:
        if state := self.states.pop(number, None):
            state.close()

    def tick_again(self, _: object) -> None:
        self._tick(self._fraction)

    def _tick(self, fraction: float) -> None:
        now, self._fraction = time.monotonic(), fraction
        grace = min(2 * (now - self._seen_at), _MOST_GRACE_SECONDS)
        self._signals.grace, self._seen_at = max(self._signals.grace or 0, grace), now
        can_save = self._is_safe and self._is_usable and not self._earlier
        try:
            self._signals.deliver()
            self._job.context.tick(fraction)
        except Exception:
            raise
        except BaseException:
            self._signals.release()
            if can_save and now - self._saved_at > LEAST_WORK_SECONDS:
                self._save(1.0)
            raise
        if can_save and now >= self._due:
            self._save(_INTERVAL_OVER_WRITING)

    def _save(self, worth: float) -> None:
        """If the work since the last one took `worth` times as long as writing will."""
        dumps = {number: state.dump() for number, state in self.states.items() if state}
        arrays = [array for _, own in dumps.values() for array in own]
        size, started = self._log.tell() + sum(array.nbytes for array in arrays), time.monotonic()
        if (due := self._saved_at + worth * size / self._rate) > started:
            self._due = due
            return
        index = {"position": self.position, "states": {number: own for number, (own, _) in dumps.items()}}
        write_checkpoint(self._path, index, cast(Any, self._log), arrays)
        self._saved_at = self._seen_at = time.monotonic()
        seconds = self._saved_at - started
        self._rate = size / seconds if size > 16 * MIB else self._rate
        self._due = self._saved_at + max(LEAST_INTERVAL_SECONDS, _INTERVAL_OVER_WRITING * seconds)

    def _revive(self, earlier: Checkpoint) -> None:
        """The file may hold states that the task has closed since."""
        if self.states.keys() - earlier.index["states"].keys():
            raise _Stale
        for number, described in earlier.index["states"].items():
            state = cast(ResumableState, self._job.starts.first(self._job.task.circuit))
            state.restore(described, earlier.fill)
            if number in self.states:
                self.states[number] = state
            else:
                state.close()
        self.position, self._earlier = earlier.index["position"], None
        self._saved_at = self._seen_at = time.monotonic()
        earlier.close()


def _size_of(answer: Any) -> int:
    parts = answer if isinstance(answer, tuple) else (answer,)
    return sum(getattr(getattr(part, "packed", part), "nbytes", 0) for part in parts)


class _FirstStates:
    def __init__(self, journal: _Journal, starts: Starts) -> None:
        self._journal, self._starts, self.held = journal, starts, starts.held

    def first(self, circuit: Circuit) -> "_Recorded":
        return self._journal.new_state("start", partial(self._starts.first, circuit))


class _Recorded:
    """Stands for a state, and passes each call through the journal."""

    def __init__(self, journal: _Journal, number: int) -> None:
        self._journal, self._number = journal, number

    @property
    def _state(self) -> Any:
        return self._journal.states[self._number]

    def __getattr__(self, name: str) -> Any:
        if name in _PROPERTIES:
            return self._journal.property_of(self._number, name)
        getattr(self._journal.state_type, name)
        return lambda *arguments: self._journal.call(name, lambda: getattr(self._state, name)(*arguments))

    def apply(self, block: Block, values: Values) -> None:
        steps = lambda start: self._state.applying(block, values, start)  # noqa: E731
        self._journal.in_steps("apply", steps, self._journal.tick_again)

    def evolve(self, hamiltonian: Hamiltonian, time: float, tick: Callable[[float], None]) -> None:
        steps = lambda start: self._state.evolving(hamiltonian, time, start)  # noqa: E731
        self._journal.in_steps("evolve", steps, lambda position: tick(position[0]))

    def sample(self, qubits: Any, shots: int, rng: np.random.Generator) -> Any:
        found, rng.bit_generator.state = self._journal.call(
            "sample", lambda: (self._state.sample(qubits, shots, rng), rng.bit_generator.state)
        )
        return found

    def copy(self) -> "_Recorded":
        return self._journal.new_state("copy", lambda: self._state.copy())

    def close(self) -> None:
        self._journal.close_state(self._number)
