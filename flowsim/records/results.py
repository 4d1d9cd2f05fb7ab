"""What a run found: the layout of its results, traces and checks. A field that is None is left out."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, cast, get_args

import pydantic_core

from flowsim.records.documents import FORMAT, document_lines, to_json
from flowsim.records.plan import Space
from flowsim.records.settings import BitOrder, EngineName, FitKind, Precision

Accuracy = Literal["exact", "sampled", "truncated"]
ACCURACIES: tuple[Accuracy, ...] = get_args(Accuracy)
"""The best first."""
SummaryAccuracy = Literal["exact", "sampled", "extrapolated", "truncated"]
Status = Literal["complete", "failed", "incomplete"]
STEPS = "steps"
"""The folder of a study that holds an archive for each step."""


class Entry(NamedTuple):
    """One number, or one array's path, of an output."""

    step: int | None
    """Which pass of the snapshot, for an output with `at`."""
    key: str | int | tuple[int, int] | None
    """The bitstring, the position in a list, or the row and the column of a matrix."""
    value: Any
    """An amplitude is a complex number here."""
    stderr: float | None
    error: float | None = None

    def label(self, output: str) -> str:
        """
        >>> Entry(3, 0, 1.0, None).label("z")
        '`z[0]` at step 3'
        """
        name = f"`{output}{''.join(f'[{place}]' for place in self.places)}`"
        return name if self.step is None else f"{name} at step {self.step}"

    @property
    def places(self) -> tuple[str | int, ...]:
        """The parts of its key."""
        return self.key if isinstance(self.key, tuple) else () if self.key is None else (self.key,)


@dataclass(frozen=True)
class Rung:
    """One of the runs by which an approximate value was refined, or its error was estimated."""

    method: str
    value: float
    """The number that ended with the largest error; of a complex one, its size."""
    error: float | None = None
    """Of all its numbers, the largest, with two standard errors. None for a run that only served others."""
    max_bond: int | None = None
    """The run's size is this, or one of the next three."""
    max_terms: int | None = None
    cutoff: float | None = None
    trajectories: int | None = None


@dataclass(frozen=True)
class CrossCheck:
    """An output as a second method gives it."""

    method: str
    value: Any
    """In the output's shape, as are `error` and `stderr`."""
    error: Any = None
    stderr: Any = None


@dataclass(frozen=True)
class Output:
    """The answer to one request."""

    value: Any
    """Plain JSON data. A text is the path of an array, from the archive's root."""
    accuracy: Accuracy = "exact"
    """`exact` to rounding, `sampled` from shots or trajectories, or `truncated` by what was dropped."""
    stderr: Any = None
    """The standard error of a sampled value, in the value's shape."""
    at: str | None = None
    """The snapshot's name. The value is then a list, with an item for each time the circuit passes it."""
    error: Any = None
    """An estimate of how far truncation has moved the value, in its shape."""
    rounding: float | None = None
    """About how far rounding has moved a number; for a bitstring's number, as a share of it."""
    kind: str | None = None
    """The key that asked for it, such as `counts` or `expectation`."""
    method: str | None = None
    """The method that answered it."""
    labels: list[int] | list[str] | None = None
    """What the positions of a list, or the rows and columns of a matrix, stand for, if not all qubits."""
    error_bound: float | None = None
    """How far truncation can have moved any of its numbers, where that says more than their range."""
    tolerance: float | None = None
    """What `error` and two standard errors together must not pass."""
    ladder: list[Rung] | None = None
    cross_check: CrossCheck | None = None
    note: str | None = None
    """What kept it from being more accurate."""
    times: list[float] | None = None
    """The simulated time at each pass of the snapshot, from `evolve` or the snapshot's `dt`."""

    def steps(self) -> list["Output"]:
        """An output for each pass of the snapshot, or this one alone."""
        if self.at is None:
            return [self]
        stderrs, errors = (items or [None] * len(self.value) for items in (self.stderr, self.error))
        return [
            replace(self, value=value, stderr=stderr, error=error, at=None, times=None)
            for value, stderr, error in zip(self.value, stderrs, errors, strict=True)
        ]

    def entries(self) -> Iterator[Entry]:
        """The value laid flat.

        >>> [tuple(entry) for entry in Output([{"01": [0.0, 1.0]}], at="step").entries()]
        [(0, '01', 1j, None, None)]
        """
        for position, output in enumerate(self.steps()):
            step = None if self.at is None else position
            value, stderrs, errors = output.value, output.stderr, output.error
            if not isinstance(value, dict | list):
                yield Entry(step, None, value, stderrs, errors)
                continue
            if output.is_matrix():
                for row, cells in enumerate(value):
                    blank = [None] * len(cells)
                    beside = (stderrs[row] if stderrs else blank), (errors[row] if errors else blank)
                    for column, (cell, *rest) in enumerate(zip(cells, *beside, strict=True)):
                        yield Entry(
                            step, (row, column), complex(*cell) if isinstance(cell, list) else cell, *rest
                        )
                continue
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                number = complex(*item) if isinstance(item, list) else item
                yield Entry(
                    step, key, number, stderrs[key] if stderrs else None, errors[key] if errors else None
                )

    def has_bitstrings(self) -> bool:
        return isinstance(self.value if self.at is None else next(iter(self.value), None), dict)

    def label_of(self, place: str | int) -> str | int:
        return self.labels[place] if self.labels and isinstance(place, int) else place

    def is_matrix(self) -> bool:
        step = self.value if self.at is None else next(iter(self.value), None)
        return isinstance(step, list) and any(isinstance(row, list) for row in step[:1])

    def is_counts(self) -> bool:
        return self.kind == "counts"

    def files(self) -> list[str]:
        """The arrays that the value names."""
        return [step.value for step in self.steps() if isinstance(step.value, str)]


@dataclass(frozen=True)
class Truncation:
    """What an MPS's splits removed. The bound also counts the errors of `evolve` and of a ground state."""

    max_bond: int
    """The largest bond reached."""
    discarded_weight: float
    """The dropped weights of all splits, summed."""
    fidelity_estimate: float
    """The product of each split's kept weight; not a bound."""
    fidelity_bound: float
    """The fidelity is at least this."""
    bonds: tuple[int, ...] | None = None
    """The final state's bond dimensions, along the chain."""
    fidelity_checked: float | None = None
    """The fidelity as a run at a second cap shows it. Taken where the bound does not prove `min_fidelity`."""


@dataclass(frozen=True)
class GroundStateSearch:
    """How the initial ground state was found."""

    algorithm: Literal["lanczos", "dmrg"]
    """`lanczos` or `dmrg`."""
    energy: float
    variance: float
    """<H²> - <H>²."""
    converged: bool
    iterations: int
    """Lanczos steps, or sweeps from end to end and back."""
    degenerate: bool
    """Another state has the same energy, as far as the search can tell them apart."""
    gap: float | None = None
    """An estimate of how far the next energy lies above. A degenerate state has none."""
    two_site_variance: bool | None = None
    """True if the MPO was too wide for the whole variance, so that its long-range part is left out."""
    starts: int | None = None
    """The independent starts that DMRG compared, where terms reach past neighbours."""
    agreeing_starts: int | None = None
    """Those of them that reached the lowest energy."""


@dataclass(frozen=True)
class MemoryUse:
    """One memory space, in bytes."""

    planned: int
    """The plan's peak."""
    peak: int
    """The measured peak. The points of a batch share one."""


@dataclass(frozen=True)
class Seconds:
    """Where a point's time went."""

    compile: float = 0.0
    """Scheduling gates and compiling kernels."""
    evolve: float = 0.0
    """Applying gates."""
    measure: float = 0.0
    """Reading outputs."""
    total: float = 0.0
    """The points of a batch divide its time evenly."""


@dataclass(frozen=True)
class Optimisation:
    """How the search for an optimum went."""

    optimizer: str
    gradient: str
    """How derivatives were taken: `adjoint`, `parameter-shift`, `finite-difference` or `none`."""
    converged: bool
    iterations: int
    evaluations: int
    message: str = ""
    """The optimiser's own reason for stopping."""
    restarts: list[float] | None = None
    """The value that each of several searches reached. The fields above are those of the best one."""


@dataclass(frozen=True, kw_only=True)
class PointResult:
    """One point of a sweep, or the only point of a plain run."""

    index: int
    """Its place in the sweep, from 0."""
    status: Literal["ok", "failed"] = "ok"
    """`ok` or `failed`."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The point's sweep values."""
    method: str
    """That of its costliest output."""
    engine: EngineName
    """`native` or `cuquantum`."""
    device: str
    """`cpu` or `gpu:N`."""
    precision: Precision
    """`double` or `single`."""
    qubits: int | None = None
    """The circuit's width."""
    bit_order: BitOrder | None = None
    """Where the first bit stands, if an output has bitstrings."""
    outputs: dict[str, Output] = field(default_factory=dict)
    """By name."""
    memory: dict[Space, MemoryUse] = field(default_factory=dict)
    """For `host` and, on a GPU, `device`."""
    seconds: Seconds = Seconds()
    truncation: Truncation | None = None
    ground_state: GroundStateSearch | None = None
    optimum: dict[str, float | list[float]] | None = None
    """The value of each parameter that was optimised."""
    optimisation: Optimisation | None = None
    error: str | None = None
    """Why the point failed."""
    sha256: dict[str, str] | None = None
    """The hash of each array and trace that belongs to the point."""

    def label(self, noun: str = "point") -> str:
        settings = (
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.settings.items()
        )
        return f"{noun} {self.index} ({', '.join(settings)})".removesuffix(" ()")

    def methods(self) -> list[str]:
        """Its own, and then any others that answered an output."""
        return list(
            dict.fromkeys([self.method, *(one.method or self.method for one in self.outputs.values())])
        )

    def files(self) -> list[str]:
        """The arrays that the outputs name."""
        return [name for output in self.outputs.values() for name in output.files()]

    def with_files(self, rename: Callable[[str], str]) -> "PointResult":
        if not self.sha256 and not self.files():
            return self
        outputs = {
            name: replace(one, value=rename(one.value) if one.at is None else list(map(rename, one.value)))
            for name, one in self.outputs.items()
            if one.files()
        }
        hashes = self.sha256 and {rename(name): sha256 for name, sha256 in self.sha256.items()}
        return replace(self, outputs=self.outputs | outputs, sha256=hashes)


@dataclass(frozen=True)
class ResultColumns:
    """Finished points that differ only in their settings and in exact numbers."""

    model: PointResult
    """The first."""
    indices: Sequence[int]
    settings: Callable[[int], dict[str, Any]]
    """By a point's index."""
    values: Mapping[str, Any]
    """For each output, an array with a row for each point."""
    varying: Mapping[str, Mapping[str, Sequence[Any]]]
    """For each output, its other fields that differ from point to point."""

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, row: int) -> PointResult:
        outputs = {
            name: replace(
                output,
                value=self.values[name][row].tolist(),
                **{key: column[row] for key, column in self.varying[name].items()},
            )
            for name, output in self.model.outputs.items()
        }
        index = self.indices[row]
        return replace(self.model, index=index, settings=self.settings(index), outputs=outputs)

    def __iter__(self) -> Iterator[PointResult]:
        return map(self.__getitem__, range(len(self)))

    def texts(self) -> Iterator[bytes]:
        """What `to_json` gives for each."""
        document = json.loads(to_json(self.model))
        outputs = document["outputs"]
        fields = [(outputs[name], "value", own.tolist()) for name, own in self.values.items()]
        fields += [(outputs[name], *column) for name, own in self.varying.items() for column in own.items()]
        for row, index in enumerate(self.indices):
            document["index"], document["settings"] = index, self.settings(index)
            for output, key, column in fields:
                output[key] = column[row]
                if column[row] is None:
                    del output[key]
            yield pydantic_core.to_json(document)


def in_runs(points: Iterable[PointResult]) -> Iterable[PointResult | ResultColumns]:
    """The same points in their order, as columns where they are held so."""
    runs: Iterable[PointResult | ResultColumns] = points.runs() if hasattr(points, "runs") else points
    return runs


@dataclass(frozen=True)
class Fit:
    """A fitted curve, in u = x - `to`, or in u = 1/x for an extrapolation to infinity.

    A polynomial is c0 + c1 u + c2 u², and an exponential c0 + c1 (1 - exp(-c2 u)) / c2.
    """

    kind: FitKind
    """`linear`, `quadratic` or `exponential`."""
    coefficients: list[float]
    """c0, c1 and so on."""
    to: float | None = None
    """None for infinity."""


@dataclass(frozen=True, kw_only=True)
class SummaryRow:
    """A summary at one setting of the swept keys that remain."""

    settings: dict[str, Any]
    """The values of the swept keys that remain."""
    value: Any = None
    """In the output's shape."""
    stderr: Any = None
    """From the scatter, the points' own errors and a fit's residual. A mean of one exact point has none."""
    count: int
    """How many points, or rows of an earlier summary, went into it."""
    missing: int | None = None
    """How many points it lacks, as they failed."""
    accuracy: SummaryAccuracy | None = None
    """The last of these that applies to it or to a point. A mean of values that differ is `sampled`."""
    error: Any = None
    """How far the points' truncation can have moved the value."""
    at: str | None = None
    """The output's snapshot."""
    labels: list[int] | list[str] | None = None
    """The output's."""
    residual: Any = None
    """The root mean square of a fit's misses, if it has more points than unknowns."""
    fit: Fit | None = None
    """For an extrapolation of one number."""
    where: dict[str, Any] | None = None
    """For `min` or `max` of one number, the settings at which it is reached."""
    failure: str | None = None
    """Why it has no value."""
    times: list[float] | None = None
    """The output's, if they are the same at all its points."""

    def output(self) -> Output:
        accuracy = cast(Accuracy, self.accuracy)
        return Output(
            self.value, accuracy, self.stderr, self.at, self.error, labels=self.labels, times=self.times
        )

    def as_point(self, name: str, index: int) -> "PointResult":
        """For the tables and charts that show points."""
        outputs = {} if self.failure else {name: self.output()}
        return PointResult(
            index=index, settings=self.settings, outputs=outputs, error=self.failure, **_NO_METHOD
        )


_NO_METHOD: dict[str, Any] = {"method": "", "engine": "native", "device": "", "precision": "double"}
Summaries = dict[str, list[SummaryRow]]


@dataclass(frozen=True)
class SummariesOnly:
    """The last line of `results.json`."""

    summaries: Summaries


@dataclass(frozen=True, kw_only=True)
class Results:
    """The results of a flowsim run."""

    format: int = FORMAT
    """The archive's format."""
    name: str
    """The experiment's name."""
    status: Status
    """`complete`; `failed` if every point was tried and some failed; else `incomplete`."""
    points: Sequence[PointResult]
    """The points that have ended, in the sweep's order."""
    summaries: Summaries | None = None
    """Once every point has been tried."""

    def to_json(self) -> str:
        """The text of `results.json`."""
        return b"".join(self.json_lines()).decode()

    def json_lines(self, texts: Iterable[bytes] | None = None) -> Iterator[bytes]:
        """`texts` stand for the points."""
        return document_lines(
            to_json(replace(self, points=[], summaries=None)),
            map(to_json, self.points) if texts is None else texts,
            to_json(SummariesOnly(self.summaries)) if self.summaries else b"",
        )


@dataclass(frozen=True, kw_only=True)
class StudyResults:
    """The results of a flowsim run with `steps`."""

    format: int = FORMAT
    name: str
    status: Status
    """`complete` if every step is; `failed` if one failed, and all that could run have; else `incomplete`."""
    steps: Mapping[str, Results]
    """In the order in which they run. One that has not begun is `incomplete`, with no points."""

    def to_json(self) -> str:
        """The text of `results.json`."""
        return b"".join(self.json_lines()).decode()

    def json_lines(self) -> Iterator[bytes]:
        """The paths of arrays start at the study's root."""
        yield to_json(replace(self, steps={})).removesuffix(b"}}")
        for position, (name, results) in enumerate(self.steps.items()):
            yield b"%b\n%b:" % (b"," * bool(position), json.dumps(name).encode())
            points = (point.with_files(f"{STEPS}/{name}/{{}}".format) for point in results.points)
            yield from results.json_lines(map(to_json, points))
        yield b"}}\n"


@dataclass(frozen=True)
class Evaluation:
    """One call of the objective. `value` is the output's own, also under `maximize`."""

    parameters: tuple[float, ...]
    """The optimised parameters, in the order of `over`, with lists laid flat."""
    value: float
    gradient: tuple[float, ...] | None = None
    search: int | None = None
    """With `restarts`, which search asked for it."""


@dataclass(frozen=True)
class Trace:
    """An optimiser replays `earlier`, which an interrupted run left, and hands each new step to `record`."""

    earlier: Iterable[Evaluation] = ()
    record: Callable[[Evaluation], None] = lambda evaluation: None
    start: Mapping[str, float | list[float]] | None = None
    """For a warm start, the optimum of the point before. None if that point has none."""


@dataclass(frozen=True)
class Verdict:
    """One entry of `expect` at one point, or the miss of another check."""

    point: int
    output: str
    """Empty for a check of the whole point."""
    passed: bool
    expected: Any = None
    """In the output's shape."""
    minimum: float | None = None
    maximum: float | None = None
    miss: str | None = None
    """What was found and what was allowed."""
    check: Literal[
        "expect", "min_fidelity", "convergence", "ground_state", "summary", "tolerance", "cross_check"
    ] = "expect"
    is_of_summary: bool | None = None
    """Then `output` names a summary, and `point` is the number of its row."""
    step: str | None = None
    """In a study's own list, the step that it belongs to."""


@dataclass(frozen=True)
class Verdicts:
    """The layout of `checks.json`."""

    checks: list[Verdict]
