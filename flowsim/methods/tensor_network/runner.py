"""Answers requests by contractions. Bitstrings that are not listed are found a lot of bits at a time."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cache import KernelCache
from flowsim.devices.device import Device
from flowsim.methods.means import KnownMeans, stops_of, strings_at
from flowsim.methods.runner import Answers, Context, Runner, Settings, Task
from flowsim.methods.tensor_network.contraction import Contractor, Resumption
from flowsim.methods.tensor_network.cost import Contraction, workspace_row
from flowsim.methods.tensor_network.queries import Moment, Query, is_drawn, queries_of
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.measured import Measured
from flowsim.outputs.request import Answer, Request, Value
from flowsim.outputs.tables import Outcomes, bit_rows, check_listable, too_many_outcomes
from flowsim.outputs.tally import pack

_FLOOR = {"double": 1e-15, "single": 1e-6}
"""`probabilities: all` leaves out what rounding hides."""
_WORTH_KEEPING = 3e9
"""The multiplications from which finished slices are kept."""


class NetworkRunner(Runner):
    def __init__(self, settings: Settings, device: Device) -> None:
        super().__init__(settings, device)
        if settings.engine == "native":
            self.contractor = Contractor(device)
        else:
            from flowsim.methods.tensor_network.cutensornet import CuTensorNetContractor

            room = workspace_row(settings.options.workspace, settings, "device").bytes
            self.contractor = CuTensorNetContractor(device, room)

    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        started, point = time.perf_counter(), _Point(self, task, values, context)
        found: dict[str, list[Value]] = {name: [] for name in task.requests}
        rngs = {
            name: context.rng(row, task.label, name) for name, one in task.requests.items() if one.reads.shots
        }
        for at in dict.fromkeys(request.at for request in task.requests.values()):
            for stop in stops_of(task.circuit, at):
                moment = Moment(task.circuit, stop)
                means = KnownMeans(dict(point.means(moment, strings_at(task, at))))
                for name, request in task.requests.items():
                    if request.at != at:
                        continue
                    if isinstance(request, Expectation):
                        found[name].append(means.read(request, values))
                    elif is_drawn(request):
                        found[name].append(point.drawn(moment, cast(Measured, request), rngs.get(name)))
                    else:
                        found[name].append(point.listed(moment, request))
        outputs = {
            name: Answer(tuple(own), "sampled" if name in rngs else "exact", distances=(0.0,) * len(own))
            for name, own in found.items()
        }
        return Answers(outputs, evolve_seconds=time.perf_counter() - started)

    def do_share(self, task: Task, values: Values, context: Context, share: tuple[int, int]) -> None:
        point = _Point(self, task, values, context, share)
        for at in dict.fromkeys(request.at for request in task.requests.values()):
            for stop in stops_of(task.circuit, at):
                dict(point.means(moment := Moment(task.circuit, stop), strings_at(task, at)))
                for request in task.requests.values():
                    if request.at == at and not (isinstance(request, Expectation) or is_drawn(request)):
                        point.listed(moment, request)

    def close(self) -> None:
        self.contractor.close()


class _Point:
    """The contractions of a task at one row of values."""

    def __init__(
        self,
        runner: NetworkRunner,
        task: Task,
        values: Values,
        context: Context,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self._runner, self._circuit, self._values, self._context = runner, task.circuit, values, context
        self._contractions = {
            query: Contraction.of(query, runner.settings, bool(runner.device.gpu))
            for query in queries_of(task)
        }
        self._done, self._total = 0.0, sum(map(self._weight, self._contractions))
        store = context.notes and context.is_final and KernelCache(context.notes)
        self._resumption = Resumption(store, share) if store else None

    def means(self, moment: Moment, strings: tuple[PauliString, ...]) -> Iterator[tuple[PauliString, float]]:
        for group in moment.groups(strings):
            found = np.concatenate([one for _, one in self._contracted(moment.means(group), group.rows())])
            yield from zip(group.strings, found[:, 0].real.tolist(), strict=True)

    def listed(self, moment: Moment, request: Request) -> NDArray[Any]:
        if reference := request.reads.reference:
            query, rows = moment.overlap(cast(Path, reference)), np.zeros((1, 0), np.uint8)
        else:
            query, (width, texts) = moment.bits(request), request.keys or (self._circuit.qubits, None)
            rows = bit_rows(texts or ["0" * width], width)
        found = np.concatenate([one for _, one in self._contracted(query, rows)])[:, 0]
        return found if request.reads.amplitudes else _chances(query, found)

    def drawn(self, moment: Moment, request: Measured, rng: np.random.Generator | None) -> Outcomes:
        """With `rng` the counts of shots, and otherwise all probabilities."""
        rows, weights = np.zeros((1, 0), np.uint8), np.array([request.reads.shots])
        floor, budget = _FLOOR[self._runner.settings.precision], self._context.budget
        for query, count in moment.lots(request):
            longer, parts, total = [], [], 0
            for some, found in self._contracted(query, rows):
                chances: NDArray[Any] = _chances(query, found)
                if rng:
                    # A prefix that only rounding made possible has no likely way on.
                    chances[chances.sum(axis=1) == 0, 0] = 1
                    chances = rng.multinomial(weights[some], chances / chances.sum(axis=1, keepdims=True))
                owners, numbers = np.nonzero(chances >= floor)
                check_listable(0 if rng else total + len(owners))
                budget.check(total := total + len(owners), request.width)
                bits = (numbers[:, None] >> np.arange(count)[::-1] & 1).astype(np.uint8)
                longer.append(np.hstack([rows[some][owners], bits]))
                parts.append(chances[owners, numbers])
            rows, weights = np.concatenate(longer), np.concatenate(parts)
            if not rng:
                _check_total(weights, floor)
        return budget.keep(Outcomes(pack(rows), weights, request.width))

    def _weight(self, query: Query) -> float:
        work = self._contractions[query].schedule.work(query.rows)
        return work.multiplications + 10 * work.elements + 1e5 * work.calls + 1

    def _contracted(
        self, query: Query, rows: NDArray[np.uint8]
    ) -> Iterator[tuple[slice, NDArray[np.complex128]]]:
        own, weight, runner = self._contractions[query], self._weight(query), self._runner
        device, leaves = runner.device, query.network.arrays(self._values)
        together = own.together(len(rows), runner.settings.options.workspace, device.threads)
        row = workspace_row(
            own.bytes(together, device.threads), runner.settings, "device" if device.gpu else "host"
        )
        is_kept = own.schedule.slices > 1 and weight > _WORTH_KEEPING
        if self._resumption and self._resumption.share[1] > 1 and not is_kept:
            yield slice(0), np.zeros((len(rows), 1), np.complex128)
            return
        for first in range(0, len(rows), together):
            some = slice(first, first + together)

            def tick(done: float, first: int = first) -> None:
                share = min((first + done * together) / len(rows), 1)
                self._context.tick((self._done + share * weight) / self._total)

            with device.holding(row):
                resumption = self._resumption if is_kept else None
                found = runner.contractor.contract(
                    own.schedule, leaves, rows[some], own.dtype, tick, resumption
                )
            yield some, found
        self._done += weight


def _chances(query: Query, found: NDArray[np.complex128]) -> NDArray[np.float64]:
    return np.abs(found) ** 2 if query.is_amplitude else np.maximum(found.real, 0)


def _check_total(chances: NDArray[np.float64], floor: float) -> None:
    """Outcomes that are each below the floor may still hold much of the probability."""
    if chances.sum() < 1 - max(1e3 * floor, 1e-7):
        raise too_many_outcomes()
