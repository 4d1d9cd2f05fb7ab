"""Propagates each observable at each of its moments, through its own light cone."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import cast

import numpy as np

from flowsim.circuit.bits import members_of
from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliString
from flowsim.devices.compiler import Source
from flowsim.devices.cpu import Team
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.methods.cones import operations_in_cones, probes_of
from flowsim.methods.means import stops_of
from flowsim.methods.pauli_propagation.gpu import GpuStore, kernel_source
from flowsim.methods.pauli_propagation.ordering import retiring_early
from flowsim.methods.pauli_propagation.program import Program, in_frame, program_of
from flowsim.methods.pauli_propagation.store import LEAST_CUTOFF, Outcome, Store, store_bytes
from flowsim.methods.pauli_propagation.transfer import Translator
from flowsim.methods.runner import Answers, Context, Runner, Settings, Task
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer

_EXACT_SIZE = 1e-11
"""Coefficients that add up to less than this, against the largest, were rounding."""

Terms = list[tuple[PauliString, float]]


class PropagationRunner(Runner):
    def __init__(self, settings: Settings, device: Device) -> None:
        super().__init__(settings, device)
        self._team = Team(device.threads)
        self._store = self._kind_of_store()
        self._last: tuple[Circuit, object, list[Program]] | None = None

    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        started, translator, options = time.perf_counter(), Translator(values), self.settings.options
        requests = cast(dict[str, Expectation], task.requests)
        total = sum(len(stops_of(task.circuit, one.at)) * len(one.observables) for one in requests.values())
        outputs, every, least = {}, list[Outcome](), (options.cutoff or 0.0) * context.shrunk**0.75
        for name, request in requests.items():
            (constants, sums), passes = _sums(request, values), []
            for stop in stops_of(task.circuit, request.at):
                for program in self._programs_once(task.circuit, stop, sums, translator, values):
                    tick = partial(_tick, context.tick, len(every), total)
                    every.append(self._propagated(program, context.size or options.max_terms, least, tick))
                passes.append(every[-len(sums) :])
            outputs[name] = _answer(constants, sums, passes, request.spans(values))
        cutoff = max((one.cutoff for one in every), default=0.0)
        return Answers(
            outputs,
            evolve_seconds=time.perf_counter() - started,
            reached=max((one.most_terms for one in every), default=1),
            cutoff=cutoff if cutoff > max(options.cutoff or 0, LEAST_CUTOFF) else None,
        )

    def close(self) -> None:
        self._team.close()

    def _programs_once(
        self, circuit: Circuit, stop: int, sums: list[Terms], translator: Translator, values: Values
    ) -> Iterable[Program]:
        """A lone sum's program is kept for the runs at other sizes. More would take memory."""
        key = stop, sums, dict(values)
        if not self._last or self._last[0] is not circuit or self._last[1] != key:
            self._last = None
            programs = self._programs(circuit, stop, sums, translator)
            if sums[1:]:
                return programs
            self._last = circuit, key, list(programs)
        return self._last[2]

    def _programs(
        self, circuit: Circuit, stop: int, sums: list[Terms], translator: Translator
    ) -> Iterator[Program]:
        """With coefficients in units of each sum's largest."""
        body, absorbs = flow_of(circuit).body[:stop], not self.settings.options.max_weight
        lanes = [
            list(dict.fromkeys(probe for string, _ in terms for probe in probes_of(string))) for terms in sums
        ]
        for terms, cone in zip(sums, operations_in_cones(body, lanes), strict=True):
            operations = retiring_early([body[place] for place in members_of(cone)])
            known = {
                key: tuple(translator.steps(one)) for key, one in {id(one): one for one in operations}.items()
            }
            steps = (step for one in operations for step in known[id(one)])
            unit = _unit(terms)
            yield program_of(*in_frame(steps, [(string, factor / unit) for string, factor in terms], absorbs))

    def _propagated(
        self, program: Program, max_terms: int, cutoff: float, tick: Callable[[float], None]
    ) -> Outcome:
        device, settings = self.device, self.settings
        terms = max(max_terms, len(program.coefficients))
        size = store_bytes(len(program.words), terms, bool(device.gpu), settings.engine)
        with device.ledger.claim("Pauli terms", size):
            tick = partial(_tidying, device, size, tick) if device.gpu else tick
            outcome = self._store(device, max_terms, cutoff, settings.options.max_weight or 0).propagate(
                program, tick
            )
            if device.gpu:
                device.xp.get_default_memory_pool().free_all_blocks()
        return outcome

    def _kind_of_store(self) -> Callable[[Device, int, float, int], Store]:
        if self.settings.engine == "cuquantum":
            from flowsim.methods.pauli_propagation.cupauliprop import Library, LibraryStore

            return partial(LibraryStore, library=Library(self.device))
        if isinstance(self.device, GpuDevice):
            (kernels,) = self.device.open_compiler().build([Source(kernel_source(), kernel_source)])
            return partial(GpuStore, kernels=kernels)
        from flowsim.methods.pauli_propagation.cpu import CpuStore

        return partial(CpuStore, team=self._team)


def _tick(tick: Callable[[float], None], done: int, total: int, share: float) -> None:
    tick((done + share) / total)


def _tidying(device: Device, size: int, tick: Callable[[float], None], share: float) -> None:
    """The arrays keep changing their sizes, and CuPy's pool would keep the old ones."""
    if (pool := device.xp.get_default_memory_pool()).free_bytes() > size // 4:
        pool.free_all_blocks()
    tick(share)


def _sums(request: Expectation, values: Values) -> tuple[np.ndarray, list[Terms]]:
    """Each observable's constant, and its distinct strings."""
    terms = request.terms
    sums: list[dict[int, float]] = [{} for _ in request.observables]
    for owner, place, factor in zip(
        terms.owners.tolist(), terms.places.tolist(), terms.coefficients(values).tolist(), strict=True
    ):
        sums[owner][place] = sums[owner].get(place, 0.0) + factor
    constants = np.array([own.pop(0, 0.0) for own in sums])
    return constants, [[(terms.strings[place - 1], one) for place, one in own.items() if one] for own in sums]


def _unit(terms: Terms) -> float:
    return max((abs(factor) for _, factor in terms), default=1.0)


def _answer(
    constants: np.ndarray, sums: list[Terms], passes: list[list[Outcome]], spans: np.ndarray
) -> Answer:
    units = np.array(list(map(_unit, sums)))
    weights = np.array(
        [
            sum((factor / unit) ** 2 for _, factor in terms) or 1
            for terms, unit in zip(sums, units, strict=True)
        ]
    )
    table = np.array(passes, np.float64).reshape(len(passes), len(sums), len(Outcome._fields))
    values, lost_weights, lost_sizes = (
        table[..., 0] * units + constants,
        table[..., 1] / weights,
        table[..., 2],
    )
    if not (lost_sizes > _EXACT_SIZE).any():
        return Answer(tuple(values), distances=(0.0,) * len(passes))
    shares = units / np.maximum(spans, 1e-300)
    distances = np.minimum((lost_sizes * shares).max(axis=1), 1)
    grains = table[..., 1] / np.maximum(lost_sizes, 1e-300) * shares
    return Answer(
        tuple(values), "truncated", None, tuple(distances.tolist()), tuple(lost_weights), tuple(grains)
    )
