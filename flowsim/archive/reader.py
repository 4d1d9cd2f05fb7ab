"""Read an archive: a run's folder, or its zip."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import ConfigDict

from flowsim.archive import layout
from flowsim.archive.files import READ_FAULTS, Files, open_files
from flowsim.archive.first_release import RELEASE
from flowsim.archive.first_release.results import restated_point
from flowsim.archive.journal import sound_lines
from flowsim.archive.pack import pack
from flowsim.archive.points import StoredPoints, results_head, stored_summaries
from flowsim.archive.provenance import Provenance
from flowsim.archive.verify import verify
from flowsim.circuit.io.sources import MAX_TEXT_BYTES
from flowsim.codes import Code
from flowsim.config.yaml.document import Document
from flowsim.errors import CheckError, ConfigError, Place, did_you_mean
from flowsim.methods.registry import METHODS
from flowsim.records.documents import FORMAT, from_json
from flowsim.records.plan import Assignment, Choices
from flowsim.records.results import (
    Evaluation,
    Output,
    PointResult,
    Results,
    Status,
    Summaries,
    Verdict,
    Verdicts,
)
from flowsim.records.settings import Optimizer
from flowsim.records.text import MIB, plural

Record = TypeVar("Record")

_HELD_BYTES = MIB
_STATED_FORMAT = re.compile(rb'\A\s*\{\s*"format"\s*:\s*(\d{1,9})')


@dataclass(frozen=True)
class _RecordedMethod:
    method: str
    device: str
    outputs: tuple[str, ...] | None = None
    options: dict[str, int | float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class RecordedPlan:
    """What later runs need of one point in `plan.json`."""

    __pydantic_config__ = ConfigDict(extra="allow")

    index: int
    method: str
    device: str
    reason: str = ""
    methods: tuple[_RecordedMethod, ...] = ()
    """If there are several. The options of an only one stand among the plan's own keys."""
    optimizer: Optimizer | None = None


@dataclass(frozen=True)
class _RecordedPlans:
    points: list[RecordedPlan]


class StoredRun:
    """What the archives of an experiment and of a study share. Each part is read when it is first asked for.

    With `streaming`, large results are not held: each pass over `points` reads them again.
    """

    render: ClassVar[Callable[[Any], str] | None] = None
    """Makes the report. That lies in a higher layer, so the API sets it."""

    def __init__(self, source: Path | Files, streaming: bool = False) -> None:
        self.files = open_files(source) if isinstance(source, Path) else source
        self.path, self._streaming = self.files.path, streaming
        self.provenance = read_document(self.files, Provenance, layout.PROVENANCE)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def _repr_html_(self) -> str | None:
        return StoredRun.render(self) if StoredRun.render else None

    def _broken_hashes(self) -> list[str]:
        try:
            verify(self.files, allow_extra=True)
        except CheckError as error:
            return [finding.message for finding in error.diagnostics]
        return []

    @cached_property
    def config(self) -> dict[str, Any]:
        """The resolved config, as plain data."""
        with self.files.open(layout.CONFIG) as stream:
            text = stream.read(MAX_TEXT_BYTES).decode("utf-8-sig")
        config = Document(text, str(self.path / layout.CONFIG)).data
        if not isinstance(config, dict):
            raise self.files.damaged(layout.CONFIG, "it is not a mapping")
        return config

    @cached_property
    def checks(self) -> list[Verdict]:
        """How the outputs stood against `expect`, and any other check that missed."""
        return (
            read_document(self.files, Verdicts, layout.CHECKS).checks if layout.CHECKS in self.files else []
        )

    def array(self, name: str) -> Any:
        """The array that a `state` output names; for an MPS, a mapping of its arrays."""
        with self.files.array_file(name) as path:
            try:
                loaded = np.load(path, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    return loaded
                with loaded:
                    return dict(loaded)
            except (*READ_FAULTS, MemoryError) as error:
                raise self.files.damaged(name, error) from error

    def read(self, name: str) -> bytes:
        """One file's bytes."""
        return self.files.read(name)

    def verify(self) -> None:
        """Raise CheckError, naming each changed, missing or extra file."""
        verify(self.files)

    def pack(self, target: str | Path, force: bool = False) -> list[str]:
        """Write the archive as one zip file. Returns the files left out, which the run did not write."""
        return pack(self.files, Path(target), force)


class Archive(StoredRun):
    """One experiment's results, and all that led to them."""

    @cached_property
    def results(self) -> Results:
        """As in `results.json`, with the points that a killed run had finished since."""
        files, head = self.files, results_head(self.files)
        _check_format(files, head.format if head else FORMAT)
        if (
            head
            and self._streaming
            and (files.size(layout.RESULTS) > _HELD_BYTES or head.status == "incomplete")
        ):
            return replace(head, points=self._stored, summaries=stored_summaries(files))
        results = read_document(files, Results, layout.RESULTS)
        if head and head.status == "incomplete":
            return replace(results, points=list(self._stored))
        return replace(results, points=list(map(self._checked, results.points)))

    @cached_property
    def _stored(self) -> StoredPoints:
        head, points = results_head(self.files), StoredPoints(self.files, self._checked)
        if head:
            points.add_results()
        if head and head.status == "incomplete" and layout.JOURNAL in self.files:
            points.add_journal(needs_checksums=self.provenance.release != RELEASE)
        return points

    def _checked(self, point: PointResult) -> PointResult:
        try:
            if self.provenance.release == RELEASE:
                point = restated_point(point, self.config)
            faulty = [name for name, output in point.outputs.items() if not _is_well_formed(output)]
        except TypeError:
            faulty = list(point.outputs)
        if faulty:
            raise self.files.damaged(layout.RESULTS, f"`{faulty[0]}` has no value of a known shape")
        return point

    def damage(self) -> list[str]:
        """What does not match its hash or checksum. Files that the run did not write are no damage."""
        if self.status != "incomplete":
            return self._broken_hashes()
        own = self.provenance.results_sha256
        hashes = {layout.RESULTS: own} if own else {}
        for point in self.points:
            hashes |= point.sha256 or {}
        found = [
            f"`{name}` was changed" for name, sha256 in hashes.items() if not self.files.matches(name, sha256)
        ]
        lost = self._stored.damaged_lines
        return found + [f"the journal has {plural(lost, 'damaged record')}"] * bool(lost)

    @property
    def name(self) -> str:
        return self.results.name

    @property
    def status(self) -> Status:
        return self.results.status

    @property
    def points(self) -> Sequence[PointResult]:
        return self.results.points

    @property
    def summaries(self) -> Summaries:
        return self.results.summaries or {}

    def to_pandas(self, summary: str | None = None) -> Any:
        """A row for each point, or for each row of that summary."""
        from flowsim.archive.frames import data_frame

        return data_frame(self.results, summary)

    def to_xarray(self) -> Any:
        """The outputs and summaries, with the swept keys as their dimensions."""
        from flowsim.archive.frames import dataset

        return dataset(self.results)

    def values(self, output: str) -> list[Any]:
        """One output's value at each point; None where the point has none."""
        names = {name for point in self.points for name in point.outputs}
        if output not in names:
            advice = did_you_mean(output, names) or f"the outputs are: {', '.join(sorted(names))}"
            raise ConfigError.of(Code.UNKNOWN_NAME, f"there is no output `{output}`", help=advice)
        return [point.outputs[output].value if output in point.outputs else None for point in self.points]

    @cached_property
    def plan(self) -> dict[str, Any]:
        """As `flowsim plan --json` prints it."""
        return read_document(self.files, dict[str, Any], layout.PLAN)

    def trace(self, point: int = 0) -> list[Evaluation]:
        """Each evaluation of a point's objective. Empty if it was not optimised."""
        return list(self.evaluations(point))

    def evaluations(self, point: int) -> Iterator[Evaluation]:
        if layout.trace_name(point) in self.files:
            with self.files.open(layout.trace_name(point)) as lines:
                yield from (
                    evaluation for _, evaluation in sound_lines(lines, Evaluation, needs_checksum=False)
                )


def read_document(files: Files, kind: type[Record], name: str) -> Record:
    text = files.read(name)
    _check_format(files, int(stated[1]) if (stated := _STATED_FORMAT.match(text)) else FORMAT)
    try:
        return from_json(kind, text)
    except ValueError as error:
        raise files.damaged(name, error) from error


def _check_format(files: Files, stated: int) -> None:
    if stated > FORMAT:
        message = f"the archive is in format {stated}, and this flowsim reads format {FORMAT}"
        raise ConfigError.of(Code.FORMAT, message, Place(str(files.path)), "install a newer flowsim")


def recorded_plans(files: Files) -> Iterator[RecordedPlan]:
    """A line at a time, as the plan of a long sweep is large."""
    if layout.PLAN not in files or files.size(layout.PLAN) <= _HELD_BYTES:
        yield from read_document(files, _RecordedPlans, layout.PLAN).points
        return
    with files.open(layout.PLAN) as lines:
        yield from (
            from_json(RecordedPlan, line.rstrip(b",\n")) for line in lines if line.startswith(b'{"index"')
        )


def recorded_choices(archive: Archive) -> dict[int, Choices]:
    """The automatic choices of each point. Equal ones are one object."""
    distinct: dict[Choices, Choices] = {}
    choices = {}
    for plan in recorded_plans(archive.files):
        optimizer = plan.optimizer
        # Only a trace tells which optimiser the first release chose.
        if archive.provenance.release == RELEASE and (first := next(archive.evaluations(plan.index), None)):
            optimizer = optimizer or ("l-bfgs-b" if first.gradient else "cobyla")
        if unknown := {plan.method, *(one.method for one in plan.methods)} - METHODS.keys():
            raise archive.files.damaged(layout.PLAN, f"there is no method `{min(unknown)}`")
        keys = getattr(METHODS[plan.method].Options, "__dataclass_fields__", ())
        options = {
            key: value for key in keys if isinstance(value := getattr(plan, key, None), int | float | str)
        }
        methods = plan.methods or [_RecordedMethod(plan.method, plan.device, options=options)]
        assigned = (
            Assignment(one.method, one.outputs, one.device, tuple(one.options.items())) for one in methods
        )
        own = Choices(tuple(assigned), optimizer)
        choices[plan.index] = distinct.setdefault(own, own)
    return choices


def _is_well_formed(output: Output) -> bool:
    """Each step is one path, or all real numbers, or all amplitudes."""
    try:
        steps = output.steps()
        has_its_times = not output.times or len(output.times) == len(steps)
        return has_its_times and all(isinstance(step.value, str) or _holds_numbers(step) for step in steps)
    except (TypeError, ValueError, LookupError, AttributeError):
        return False


def _holds_numbers(step: Output) -> bool:
    kinds = {(type(one.value), type(one.stderr or 0.0), type(one.error or 0.0)) for one in step.entries()}
    values, errors = {value for value, *_ in kinds}, {error for _, *own in kinds for error in own}
    return (values <= {int, float} or values == {complex}) and errors <= {int, float}
