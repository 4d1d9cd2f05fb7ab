"""Write a run's archive, so that it can be resumed from any moment."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowsim.archive import durable, layout
from flowsim.archive.crate import Credits, Listing, crate_text, listed_hashes, seal_holds
from flowsim.archive.files import READ_FAULTS, FolderFiles
from flowsim.archive.first_release import RELEASE
from flowsim.archive.first_release.results import restated_point
from flowsim.archive.journal import Journal, sound_lines
from flowsim.archive.lock import holds_archive
from flowsim.archive.points import StoredPoints
from flowsim.archive.provenance import Attempt, Commit, Environment, Provenance, now
from flowsim.archive.reader import Archive, read_document
from flowsim.archive.sources import staged_sources
from flowsim.archive.tidy import Part, csv_chunks
from flowsim.config.experiment import Experiment, LoadedConfig
from flowsim.config.point_keys import KEY_BYTES
from flowsim.errors import ConfigError
from flowsim.outputs.state import SavedState
from flowsim.records.documents import document_lines, to_json
from flowsim.records.plan import plan_document
from flowsim.records.results import (
    Evaluation,
    PointResult,
    ResultColumns,
    Results,
    Status,
    Summaries,
    Trace,
    Verdict,
    Verdicts,
)

_KEYS_OUTSIDE_THE_DIGEST = ("name", "description", "authors", "license", "expect", "summaries")
"""But for `budget`: the archive keeps the one that the points ran under."""


class ArchiveWriter(ExitStack):
    """One run's hold on an archive, whose folder the caller has locked. Faults of the disk are OSErrors.

    `begin` makes the archive readable and incomplete, `record` adds points to its journal, and `finish`
    turns the journal into the results.
    """

    points: StoredPoints

    def __init__(self, root: Path, experiment: Experiment) -> None:
        super().__init__()
        self.root = root
        self.files = FolderFiles(root)
        self._experiment = experiment
        self.provenance = Provenance(experiment=experiment.digest, seed=experiment.points[0].seed)
        if holds_archive(root, experiment):
            durable.finish_publishing(root)
            self.provenance = read_document(self.files, Provenance, layout.PROVENANCE)

    @property
    def is_new(self) -> bool:
        return not self.provenance.attempts

    def _has_sound_results(self) -> bool:
        """Whether they are as the last command left them. The first release kept no hash until it ended."""
        if sha256 := self.provenance.results_sha256 or self._sealed_hashes().get(layout.RESULTS):
            return self.files.matches(layout.RESULTS, sha256)
        return self.provenance.release == RELEASE and layout.CRATE not in self.files

    def _sealed_hashes(self) -> dict[str, str]:
        text = self.files.read(layout.CRATE) if layout.CRATE in self.files else b""
        return listed_hashes(text) if seal_holds(text) else {}

    def published(self) -> StoredPoints:
        """The points of `results.json`."""
        return self._no_points().add_results()

    def _no_points(self) -> StoredPoints:
        if self.provenance.release != RELEASE:
            return StoredPoints(self.files)
        return StoredPoints(self.files, lambda point: restated_point(point, self._experiment.resolved))

    @property
    def scratch(self) -> Path:
        """Where a point writes its arrays. `record` moves them into the archive."""
        return self.root / layout.SCRATCH

    def begin(
        self,
        plans: Iterable[bytes],
        environment: Environment,
        git: Commit | None,
        shard: tuple[int, int] | None = None,
    ) -> bool:
        """`plans` has the JSON of each point's plan.

        Says whether records of earlier runs were found damaged. Their points are finished no more.
        """
        damaged = self._open_journal()
        attempts = [*self.provenance.attempts, Attempt(environment, started=now())]
        self.provenance = replace(
            self.provenance,
            experiment=self._experiment.digest,
            attempts=attempts,
            git=self.provenance.git or git,
            family=self._experiment.family,
            shard=shard,
        )
        with durable.staging(self.root) as stage:
            self.provenance, stale = staged_sources(self._experiment, stage, self.provenance)
            empty = json.dumps(plan_document(self._experiment.name, [])).encode()
            durable.write_file(stage / layout.PLAN, document_lines(empty, plans))
            durable.write_file(
                stage / layout.KEYS, [self._experiment.keys.hex("\n", KEY_BYTES).encode(), b"\n"]
            )
            self._stage_results(stage, "incomplete")
            durable.publish(self.root, stage, [*stale, layout.CRATE, layout.TABLE, layout.CHECKS])
        durable.remove_tree(self.scratch)
        self.scratch.mkdir()
        return damaged

    def also_in(self, environment: Environment) -> None:
        """Add to this attempt's environments."""
        *earlier, last = self.provenance.attempts
        others = last.other_environments or []
        if environment not in [last.environment, *others]:
            last = replace(last, other_environments=[*others, environment])
            self.provenance = replace(self.provenance, attempts=[*earlier, last])

    @contextmanager
    def trace(self, index: int) -> Iterator[Trace]:
        """A point's evaluations so far, and a durable record of further ones."""
        path = self.root / layout.trace_name(index)
        needs_checksums = self.provenance.release != RELEASE

        def earlier() -> Iterator[tuple[bytes, Evaluation]]:
            if path.exists():
                with path.open("rb") as lines:
                    yield from sound_lines(lines, Evaluation, needs_checksums)

        with closing(Journal(path, sum(len(line) for line, _ in earlier()))) as journal:

            def record(evaluation: Evaluation) -> None:
                journal.append(to_json(evaluation))

            previous = self._experiment.points.like(index).previous
            start = (
                self.points.at(previous).optimum
                if previous in self.points.finished and previous is not None
                else None
            )
            yield Trace((evaluation for _, evaluation in earlier()), record, start)
            journal.sync()

    def record(self, point: PointResult | ResultColumns) -> None:
        """Keep a point, or many, for good."""
        if isinstance(point, ResultColumns):
            self._append(point.indices, True, *point.texts())
            self.points.hold(point)
            return
        for name in dict.fromkeys(point.files()):
            durable.move(self.scratch / name, self.root / name)
        if names := self._files_of(point):
            point = replace(point, sha256={name: self.files.sha256(name) for name in names})
        self._append([point.index], point.status == "ok", to_json(point))
        if len(self._experiment.points) == 1:
            self.points.held = point

    def take_over(self, donor: Archive, point: PointResult, index: int) -> None:
        """Keep another run's point as this one, with copies of its files."""

        def rename(name: str) -> str:
            if name == layout.trace_name(point.index):
                return layout.trace_name(index)
            return f"arrays/{index}{name.removeprefix(f'arrays/{point.index}')}"

        for name in point.sha256 or ():
            if not layout.stays_inside(rename(name)):
                raise donor.files.leads_outside(name)
            folder = self.scratch if name in point.files() else self.root
            durable.write_file(folder / rename(name), donor.files.chunks(name))
        self.record(
            replace(point.with_files(rename), index=index, settings=self._experiment.points.settings(index))
        )

    def _append(self, indices: Sequence[int], is_ok: bool, *texts: bytes) -> None:
        for index, offset, text in zip(indices, self._journal.append(*texts), texts, strict=True):
            self.points.add(index, is_ok, layout.JOURNAL, offset, len(text))

    def _files_of(self, point: PointResult) -> list[str]:
        trace = [layout.trace_name(point.index)] if point.optimisation else []
        return [*dict.fromkeys(point.files()), *filter(self.files.__contains__, trace)]

    def finish(self, status: Status, verdicts: Sequence[Verdict], summaries: Summaries) -> None:
        """Publish the points so far. Unless some are still to be tried, seal the archive."""
        self._journal.sync()
        durable.remove_tree(self.scratch)
        *earlier, last = self.provenance.attempts
        self.provenance = replace(self.provenance, attempts=[*earlier, replace(last, ended=now())])
        with durable.staging(self.root) as stage:
            self._stage_ending(stage, status, verdicts, summaries)
            durable.publish(self.root, stage, [])
        self.close()
        self._read_published()
        if status != "incomplete":
            self._drop_journal()

    def keep_current(self, points: StoredPoints, verdicts: Sequence[Verdict], summaries: Summaries) -> None:
        """Leave a complete archive as it is, unless its checks, summaries or descriptions have changed."""
        self.points = points
        self._drop_journal()
        stored, current = Archive(self.root).config, self._experiment.resolved
        if all(stored.get(key) == current.get(key) for key in _KEYS_OUTSIDE_THE_DIGEST):
            return
        with durable.staging(self.root) as stage:
            self.provenance, stale = staged_sources(self._experiment, stage, self.provenance)
            self._stage_ending(stage, "complete", verdicts, summaries)
            durable.publish(self.root, stage, stale)
        self._read_published()

    def _read_published(self) -> None:
        held, columns = self.points.held, self.points.columns
        del self.points
        self.points = self.published()
        self.points.held, self.points.columns = held, columns

    def discard(self) -> None:
        """Take back an archive that this run began, and in which no point finished."""
        names = self._names()
        self.close()
        self._drop_journal()
        durable.remove_tree(self.scratch)
        for name in sorted(names, key=lambda name: name == layout.PROVENANCE):
            (self.root / name).unlink(missing_ok=True)
        for folder in sorted(self.root.glob("[!.]*/**/"), reverse=True):
            folder.rmdir()

    def _drop_journal(self) -> None:
        (self.root / layout.JOURNAL).unlink(missing_ok=True)
        durable.remove_tree(self.root / layout.NOTES)

    def _open_journal(self) -> bool:
        """Find the points that earlier runs finished, and say whether any record of them is damaged."""
        points = self.points = self._no_points()
        size = points.add_journal(self.provenance.release != RELEASE) if layout.JOURNAL in self.files else 0
        self._journal = self.enter_context(closing(Journal(self.root / layout.JOURNAL, size)))
        published = self.published() if layout.RESULTS in self.files else self._no_points()
        lost = published.finished - points.finished
        if lost and self._has_sound_results():
            for index, text in published.texts(sorted(lost)):
                self._append([index], True, text)
        self._journal.sync()
        sealed = self._sealed_hashes()
        if self._has_files or self.provenance.release == RELEASE:
            for index in sorted(points.finished):
                if not self._is_whole(index, sealed):
                    lost.add(index)
                    points.discard(index)
        return bool(lost - points.finished or points.damaged_lines)

    def _is_whole(self, index: int, sealed: dict[str, str]) -> bool:
        try:
            point = self.points.at(index)
        except ConfigError:
            return False
        hashes = point.sha256 or {name: sealed.get(name, "") for name in self._files_of(point)}
        return point.status == "ok" and all(
            self.files.matches(name, sha256) if sha256 else _opens(self.root / name)
            for name, sha256 in hashes.items()
        )

    @property
    def _has_files(self) -> bool:
        distinct = self._experiment.points.distinct
        kinds = {id(point.outputs): point for point in distinct}.values()
        saves = (isinstance(request, SavedState) for point in kinds for request in point.outputs.values())
        return any(saves) or any(point.objective for point in distinct)

    def _stage_results(self, stage: Path, status: Status, summaries: Summaries | None = None) -> None:
        results = Results(name=self._experiment.name, status=status, points=[], summaries=summaries)
        lines = results.json_lines(text for _, text in self.points.texts())
        sha256 = durable.write_file(stage / layout.RESULTS, lines)
        self.provenance = replace(self.provenance, results_sha256=sha256 if status == "incomplete" else None)
        durable.write_file(stage / layout.PROVENANCE, [to_json(self.provenance, indent=1), b"\n"])

    def _stage_ending(
        self, stage: Path, status: Status, verdicts: Sequence[Verdict], summaries: Summaries
    ) -> None:
        self._stage_results(stage, status, summaries)
        write_checks(stage, verdicts)
        if status == "incomplete":
            return
        durable.write_file(stage / layout.TABLE, csv_chunks({None: Part(self.points, verdicts, summaries)}))
        staged = FolderFiles(stage)
        # A file is sealed as it was when its point ended.
        known = (
            {name: sha256 for point in self.points for name, sha256 in (point.sha256 or {}).items()}
            if self._has_files
            else {}
        )
        listings = {}
        for name in self._names():
            files = staged if name in staged else self.files
            listings[name] = Listing(known.get(name) or files.sha256(name), files.size(name))
        write_crate(stage, self._experiment, self.provenance, listings, status)

    def _names(self) -> list[str]:
        """The files that the crate lists."""
        fixed = [layout.CONFIG, layout.PLAN, layout.RESULTS, layout.TABLE, layout.CHECKS, layout.PROVENANCE]
        optimised = [point.index for point in self._experiment.points.distinct if point.objective]
        traces = [name for name in map(layout.trace_name, optimised) if name in self.files]
        arrays = [name for point in self.points for name in point.files()] if self._has_files else []
        fixed += [layout.KEYS] * (layout.KEYS in self.files)
        return [*fixed, *self.provenance.sources, *traces, *arrays]


def write_checks(stage: Path, verdicts: Iterable[Verdict]) -> None:
    durable.write_file(stage / layout.CHECKS, document_lines(to_json(Verdicts([])), map(to_json, verdicts)))


def write_crate(
    stage: Path, config: LoadedConfig, provenance: Provenance, listings: Mapping[str, Listing], status: Status
) -> None:
    credits = Credits(config.name, config.description, config.authors, config.license)
    durable.write_file(
        stage / layout.CRATE, [crate_text(credits, provenance, listings, status == "complete")]
    )


def _opens(path: Path) -> bool:
    """All that can be checked of a file that has no hash."""
    try:
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as arrays:
                return arrays.testzip() is None
        return path.suffix != ".npy" or np.load(path, mmap_mode="r").size > 0
    except READ_FAULTS:
        return False
