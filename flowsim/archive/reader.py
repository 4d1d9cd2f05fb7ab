"""Read an archive: a run's folder, or its zip."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from flowsim.archive import layout
from flowsim.archive.files import READ_FAULTS, Files, open_files
from flowsim.archive.journal import whole_lines
from flowsim.archive.pack import pack
from flowsim.archive.provenance import Provenance
from flowsim.archive.verify import verify
from flowsim.circuit.sources import MAX_TEXT_BYTES
from flowsim.codes import Code
from flowsim.config.document import Document
from flowsim.errors import ConfigError, Place, did_you_mean
from flowsim.records.documents import FORMAT, from_json
from flowsim.records.results import Output, PointResult, Results, Status
from flowsim.records.settings import Method
from flowsim.records.trace import Evaluation
from flowsim.records.verdict import Verdict, Verdicts

Record = TypeVar("Record")

_STATED_FORMAT = re.compile(rb'\A\s*\{\s*"format"\s*:\s*(\d{1,9})')


@dataclass(frozen=True)
class RecordedPlan:
    """What later runs need of one point in `plan.json`."""

    index: int
    method: Method
    device: str
    reason: str = ""
    max_bond: int | None = None
    min_fidelity: float | None = None


@dataclass(frozen=True)
class _RecordedPlans:
    points: list[RecordedPlan]


class Archive:
    """A run's results and all that led to them. Each part is read when it is first asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = open_files(path)
        self.provenance = read_document(self.files, Provenance, layout.PROVENANCE)

    def __repr__(self) -> str:
        return f"Archive({str(self.path)!r})"

    @cached_property
    def results(self) -> Results:
        """As in `results.json`, with the points that a killed run had finished since."""
        results = read_document(self.files, Results, layout.RESULTS)
        if results.status == "incomplete" and layout.JOURNAL in self.files:
            with self.files.open(layout.JOURNAL) as lines:
                later = [point for _, point in whole_lines(lines, PointResult)]
            points = {point.index: point for point in [*results.points, *later]}
            results = replace(results, points=[points[index] for index in sorted(points)])
        for point in results.points:
            for name, output in point.outputs.items():
                if not _is_well_formed(output):
                    raise self.files.damaged(layout.RESULTS, f"`{name}` has no value of a known shape")
        return results

    @property
    def name(self) -> str:
        return self.results.name

    @property
    def status(self) -> Status:
        return self.results.status

    @property
    def points(self) -> Sequence[PointResult]:
        return self.results.points

    def values(self, output: str) -> list[Any]:
        """One output's value at each point; None where the point has none."""
        names = {name for point in self.points for name in point.outputs}
        if output not in names:
            advice = did_you_mean(output, names) or f"the outputs are: {', '.join(sorted(names))}"
            raise ConfigError.of(Code.UNKNOWN_NAME, f"there is no output `{output}`", help=advice)
        return [point.outputs[output].value if output in point.outputs else None for point in self.points]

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
    def plan(self) -> dict[str, Any]:
        """As `flowsim plan --json` prints it."""
        return read_document(self.files, dict[str, Any], layout.PLAN)

    @cached_property
    def checks(self) -> list[Verdict]:
        """How the outputs stood against `expect`."""
        return (
            read_document(self.files, Verdicts, layout.CHECKS).checks if layout.CHECKS in self.files else []
        )

    def trace(self, point: int = 0) -> list[Evaluation]:
        """Each evaluation of a point's objective. Empty if it was not optimised."""
        if layout.trace_name(point) not in self.files:
            return []
        with self.files.open(layout.trace_name(point)) as lines:
            return [evaluation for _, evaluation in whole_lines(lines, Evaluation)]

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
        verify(self.path)

    def pack(self, target: str | Path) -> list[str]:
        """Write the archive as one zip file. Returns the files left out, which the run did not write."""
        return pack(self.files, Path(target))


def read_document(files: Files, kind: type[Record], name: str) -> Record:
    text = files.read(name)
    if (stated := _STATED_FORMAT.match(text)) and int(stated[1]) > FORMAT:
        message = f"the archive is in format {int(stated[1])}, and this flowsim reads format {FORMAT}"
        raise ConfigError.of(Code.FORMAT, message, Place(str(files.path)), "install a newer flowsim")
    try:
        return from_json(kind, text)
    except ValueError as error:
        raise files.damaged(name, error) from error


def recorded_plans(files: Files) -> dict[int, RecordedPlan]:
    return {plan.index: plan for plan in read_document(files, _RecordedPlans, layout.PLAN).points}


def _is_well_formed(output: Output) -> bool:
    """Each step is one path, or all real numbers, or all amplitudes."""
    try:
        return all(isinstance(step.value, str) or _holds_numbers(step) for step in output.steps())
    except (TypeError, ValueError, LookupError, AttributeError):
        return False


def _holds_numbers(step: Output) -> bool:
    kinds = {(type(entry.value), type(entry.stderr or 0.0)) for entry in step.entries()}
    values, errors = {value for value, _ in kinds}, {error for _, error in kinds}
    return (values <= {int, float} or values == {complex}) and errors <= {int, float}
