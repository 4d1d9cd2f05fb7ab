"""A study's archive: its config, an archive for each step, and their results in one document."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flowsim.archive import durable, layout
from flowsim.archive.crate import Listing, listed_hashes
from flowsim.archive.files import FolderFiles, InnerFiles, open_files
from flowsim.archive.provenance import Commit, Provenance
from flowsim.archive.reader import Archive, StoredRun, read_document
from flowsim.archive.sources import staged_sources
from flowsim.archive.tidy import Part, csv_chunks
from flowsim.archive.writer import write_checks, write_crate
from flowsim.config.study import Study
from flowsim.records.documents import FORMAT, from_json, to_json
from flowsim.records.results import STEPS, Results, Status, StudyResults, Summaries


class StudyArchive(StoredRun):
    @cached_property
    def steps(self) -> dict[str, Archive]:
        """Those that have begun."""
        folders = {name: InnerFiles(self.files, f"{STEPS}/{name}") for name in self.provenance.steps or ()}
        return {name: Archive(own, self._streaming) for name, own in folders.items() if layout.RESULTS in own}

    @cached_property
    def _head(self) -> StudyResults:
        with self.files.open(layout.RESULTS) as lines:
            return from_json(StudyResults, lines.readline(1 << 20).rstrip() + b"}}")

    @property
    def name(self) -> str:
        return self._head.name

    @property
    def status(self) -> Status:
        return self._head.status

    @cached_property
    def results(self) -> StudyResults:
        steps = {
            name: self.steps[name].results
            if name in self.steps
            else Results(name=name, status="incomplete", points=[])
            for name in self.provenance.steps or ()
        }
        return replace(self._head, steps=steps)

    @property
    def summaries(self) -> Summaries:
        """A name that several steps use has the step's before it, with a dot."""
        names = [name for step in self.steps.values() for name in step.summaries]
        return {
            name if names.count(name) == 1 else f"{step}.{name}": rows
            for step, archive in self.steps.items()
            for name, rows in archive.summaries.items()
        }

    @property
    def plan(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "name": self.name,
            "steps": {name: one.plan for name, one in self.steps.items()},
        }

    def damage(self) -> list[str]:
        if self.status != "incomplete":
            return self._broken_hashes()
        return [f"in `{name}`, {cause}" for name, step in self.steps.items() for cause in step.damage()]

    def to_pandas(self) -> Any:
        """The points of all steps, with a first column `step`."""
        from flowsim.archive.frames import library

        frames = {name: step.to_pandas() for name, step in self.steps.items()}
        level = "study_step" if any("step" in frame for frame in frames.values()) else "step"
        pandas = library("pandas")
        return pandas.concat(frames, names=[level]).reset_index(level) if frames else pandas.DataFrame()

    def to_xarray(self) -> Any:
        """A tree with a dataset for each step."""
        from flowsim.archive.frames import library

        return library("xarray").DataTree.from_dict(
            {name: one.to_xarray() for name, one in self.steps.items()}
        )


AnyArchive = Archive | StudyArchive


def open_stored(path: Path, streaming: bool = False) -> AnyArchive:
    archive = Archive(files := open_files(path), streaming)
    return archive if archive.provenance.steps is None else StudyArchive(files, streaming)


def experiments_of(archive: AnyArchive) -> Mapping[str | None, Archive]:
    """A study's steps, or a lone experiment under no name."""
    return {None: archive} if isinstance(archive, Archive) else dict(archive.steps.items())


def table_parts(archive: AnyArchive) -> dict[str | None, Part]:
    return {
        name: Part(one.points, one.checks, one.summaries) for name, one in experiments_of(archive).items()
    }


def begin_study(root: Path, study: Study, git: Commit | None) -> None:
    """Makes the archive readable and incomplete."""
    provenance = Provenance(experiment=study.digest, seed=study.seed, family=study.family)
    if layout.PROVENANCE in (files := FolderFiles(root)):
        provenance = read_document(files, Provenance, layout.PROVENANCE)
    with durable.staging(root) as stage:
        provenance, stale = staged_sources(study, stage, provenance)
        _stage_provenance(stage, replace(provenance, steps=list(study.steps), git=provenance.git or git))
        steps = {name: Results(name=name, status="incomplete", points=[]) for name in study.steps}
        results = StudyResults(name=study.name, status="incomplete", steps=steps)
        durable.write_file(stage / layout.RESULTS, results.json_lines())
        durable.publish(root, stage, [*stale, layout.CRATE, layout.TABLE, layout.CHECKS])


def finish_study(root: Path, study: Study, status: Status) -> None:
    """Gathers the steps' results and, unless some are still to come, seals the whole."""
    archive = StudyArchive(root, streaming=True)
    attempts = [attempt for step in archive.steps.values() for attempt in step.provenance.attempts]
    provenance = replace(archive.provenance, attempts=sorted(attempts, key=lambda attempt: attempt.started))
    with durable.staging(root) as stage:
        _stage_provenance(stage, provenance)
        durable.write_file(stage / layout.RESULTS, replace(archive.results, status=status).json_lines())
        write_checks(
            stage, (replace(one, step=name) for name, step in archive.steps.items() for one in step.checks)
        )
        if status != "incomplete" and attempts:
            durable.write_file(stage / layout.TABLE, csv_chunks(table_parts(archive)))
            staged, files = FolderFiles(stage), archive.files
            listings = {name: Listing(staged.sha256(name), staged.size(name)) for name in staged.names()}
            hashes = {name: files.sha256(name) for name in (layout.CONFIG, *provenance.sources)}
            for name, step in archive.steps.items():
                hashes |= {f"{STEPS}/{name}/{own}": sha256 for own, sha256 in _hashes(step).items()}
            listings |= {name: Listing(sha256, files.size(name)) for name, sha256 in hashes.items()}
            write_crate(stage, study, provenance, listings, status)
        durable.publish(root, stage, [])


def _hashes(step: Archive) -> dict[str, str]:
    """A file is sealed as it was when its step ended."""
    if layout.CRATE not in step.files:
        return {name: step.files.sha256(name) for name in step.files.names()}
    return listed_hashes(step.read(layout.CRATE)) | {layout.CRATE: step.files.sha256(layout.CRATE)}


def _stage_provenance(stage: Path, provenance: Provenance) -> None:
    durable.write_file(stage / layout.PROVENANCE, [to_json(provenance, indent=1), b"\n"])
