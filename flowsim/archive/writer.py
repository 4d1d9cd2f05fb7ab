"""Write a run's archive, so that it can be resumed from any moment."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from flowsim.archive import durable, layout
from flowsim.archive.crate import Credits, Listing, crate_text
from flowsim.archive.files import FolderFiles
from flowsim.archive.journal import Journal, StoredPoints, whole_lines
from flowsim.archive.lock import holds_archive
from flowsim.archive.provenance import Attempt, Commit, Environment, Provenance, now
from flowsim.archive.reader import Archive, read_document
from flowsim.archive.sources import without_folders, write_sources
from flowsim.archive.tidy import csv_chunks
from flowsim.archive.verify import verify
from flowsim.circuit.requests import SavedState
from flowsim.config.experiment import Experiment
from flowsim.records.documents import document_lines, to_json
from flowsim.records.plan import PointPlan, plan_document, point_document
from flowsim.records.results import PointResult, Results, Status
from flowsim.records.trace import Evaluation, Trace
from flowsim.records.verdict import Verdict, Verdicts

_KEYS_OUTSIDE_THE_DIGEST = ("name", "description", "authors", "license", "expect")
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
        if holds_archive(root, experiment.digest):
            durable.finish_publishing(root)
            self.provenance = read_document(self.files, Provenance, layout.PROVENANCE)

    @property
    def is_new(self) -> bool:
        return not self.provenance.attempts

    @property
    def scratch(self) -> Path:
        """Where a point writes its arrays. `record` moves them into the archive."""
        return self.root / layout.SCRATCH

    def begin(self, plans: Sequence[PointPlan], environment: Environment, git: Commit | None) -> None:
        self._open_journal()
        attempts = [*self.provenance.attempts, Attempt(environment, started=now())]
        self.provenance = replace(self.provenance, attempts=attempts, git=self.provenance.git or git)
        with durable.staging(self.root) as stage:
            stale = self._stage_sources(stage)
            self._stage_results(stage, "incomplete")
            durable.write_file(stage / layout.PLAN, _plan_lines(self._experiment.name, plans))
            durable.publish(self.root, stage, [*stale, layout.CRATE, layout.TABLE, layout.CHECKS])
        durable.remove_tree(self.scratch)
        self.scratch.mkdir()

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
        with closing(Journal(path, Evaluation)) as journal:
            with path.open("rb") as lines:
                earlier = [evaluation for _, evaluation in whole_lines(lines, Evaluation)]

            def record(evaluation: Evaluation) -> None:
                journal.append(to_json(evaluation))

            yield Trace(earlier, record)
            journal.sync()

    def record(self, point: PointResult) -> None:
        """Keep a point for good."""
        for name in dict.fromkeys(point.files()):
            durable.move(self.scratch / name, self.root / name)
        text = to_json(point)
        self.points.add(point.index, point.status == "ok", self._journal.append(text), len(text))
        if len(self._experiment.points) == 1:
            self.points.held = point

    def finish(self, status: Status, verdicts: Sequence[Verdict]) -> None:
        """Publish the points so far. Unless some are still to be tried, seal the archive."""
        self._journal.sync()
        durable.remove_tree(self.scratch)
        *earlier, last = self.provenance.attempts
        self.provenance = replace(self.provenance, attempts=[*earlier, replace(last, ended=now())])
        with durable.staging(self.root) as stage:
            self._stage_ending(stage, status, verdicts)
            durable.publish(self.root, stage, [])
        self.close()
        self.points = StoredPoints(self.root / layout.RESULTS, self.points.held)
        if status != "incomplete":
            self._drop_journal()

    def keep_current(self, points: StoredPoints, verdicts: Sequence[Verdict]) -> None:
        """Leave a complete archive as it is, unless `expect` or a descriptive key has changed since."""
        self.points = points
        self._drop_journal()
        stored, current = Archive(self.root).config, self._experiment.resolved
        if all(stored.get(key) == current.get(key) for key in _KEYS_OUTSIDE_THE_DIGEST):
            return
        with durable.staging(self.root) as stage:
            stale = self._stage_sources(stage)
            self._stage_ending(stage, "complete", verdicts)
            durable.publish(self.root, stage, stale)
        self.points = StoredPoints(self.root / layout.RESULTS, points.held)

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

    def _open_journal(self) -> None:
        """Find the points that earlier runs finished. From here on, `points` holds all that have ended."""
        if layout.CRATE in self.files and layout.JOURNAL not in self.files:
            verify(self.root, allow_extra=True)
        self._journal = self.enter_context(closing(Journal(self.root / layout.JOURNAL, PointResult)))
        self.points = StoredPoints(self.root / layout.JOURNAL)
        if layout.RESULTS in self.files:
            published = StoredPoints(self.root / layout.RESULTS)
            for index, text in published.texts():
                if index in published.finished and index not in self.points.finished:
                    self.points.add(index, True, self._journal.append(text), len(text))
        self._journal.sync()

    def _stage_sources(self, stage: Path) -> list[str]:
        """Returns the earlier copies that no longer belong."""
        earlier = self.provenance.sources
        sources = write_sources(self._experiment, stage)
        overrides = [without_folders(override) for override in self._experiment.overrides]
        self.provenance = replace(self.provenance, sources=sources, overrides=overrides)
        return [name for name in earlier if name not in sources and layout.stays_inside(name)]

    def _stage_results(self, stage: Path, status: Status) -> None:
        texts = (text for _, text in self.points.texts())
        empty = to_json(Results(name=self._experiment.name, status=status, points=[]))
        durable.write_file(stage / layout.RESULTS, document_lines(empty, texts))
        durable.write_file(stage / layout.PROVENANCE, [to_json(self.provenance, indent=1), b"\n"])

    def _stage_ending(self, stage: Path, status: Status, verdicts: Sequence[Verdict]) -> None:
        self._stage_results(stage, status)
        if status == "incomplete":
            return
        settings = (point.settings for point in self._experiment.points)
        durable.write_file(stage / layout.TABLE, csv_chunks(self.points, settings))
        durable.write_file(stage / layout.CHECKS, [to_json(Verdicts(list(verdicts))), b"\n"])
        staged = FolderFiles(stage)
        listings = {}
        for name in self._names():
            files = staged if name in staged else self.files
            listings[name] = Listing(files.sha256(name), files.size(name))
        experiment = self._experiment
        credits = Credits(experiment.name, experiment.description, experiment.authors, experiment.license)
        text = crate_text(credits, self.provenance, listings, status == "complete")
        durable.write_file(stage / layout.CRATE, [text])

    def _names(self) -> list[str]:
        """The files that the crate lists."""
        fixed = [layout.CONFIG, layout.PLAN, layout.RESULTS, layout.TABLE, layout.CHECKS, layout.PROVENANCE]
        optimised = [point.index for point in self._experiment.points if point.objective]
        traces = [name for name in map(layout.trace_name, optimised) if name in self.files]
        requests = (request for point in self._experiment.points for request in point.outputs.values())
        saves_states = any(isinstance(request, SavedState) for request in requests)
        arrays = [name for point in self.points for name in point.files()] if saves_states else []
        return [*fixed, *self.provenance.sources, *traces, *arrays]


def _plan_lines(name: str, plans: Iterable[PointPlan]) -> Iterator[bytes]:
    points = (json.dumps(point_document(plan)).encode() for plan in plans)
    return document_lines(json.dumps(plan_document(name, [])).encode(), points)
