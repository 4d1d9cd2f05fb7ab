"""Run an experiment into its archive: plan, resume, compute, judge, seal."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from flowsim.archive import layout
from flowsim.archive.durable import remove_tree, writing_to
from flowsim.archive.files import FolderFiles
from flowsim.archive.first_release.experiments import digest_then
from flowsim.archive.fresh import fresh_root, replace_with_fresh
from flowsim.archive.lock import holds_archive, locked, provenance_of
from flowsim.archive.points import StoredPoints, is_complete
from flowsim.archive.provenance import commit_of
from flowsim.archive.reader import Archive, recorded_choices
from flowsim.archive.reuse import earlier_runs, holds_earlier, reuse, set_aside
from flowsim.archive.verify import verify
from flowsim.archive.writer import ArchiveWriter
from flowsim.config.experiment import Experiment, LoadedConfig
from flowsim.errors import BudgetError, CheckError, ConfigError, Diagnostic, FlowsimError, RunError
from flowsim.records.plan import Choices, Plans
from flowsim.records.results import ResultColumns, Results, Status, StudyResults, Verdict
from flowsim.records.text import plural
from flowsim.runtime.checks import Judgement, judge_run
from flowsim.runtime.stopping import Deadline, OutOfTime, Stop
from flowsim.workflow.source import Observer, PointOutcome, PointSource, RunContext, ThisProcess
from flowsim.workflow.stored import MISREAD, was_misread

_OWN_FOLDER = "give each shard a folder of its own, or leave `--out` away"
_RESUME = "finished points are kept, and the same command resumes the run"


class Shard(NamedTuple):
    """Every `total`th point from `index`. A chain of warm starts counts as one point."""

    index: int  # type: ignore[assignment]
    total: int


@dataclass(frozen=True)
class RunOptions:
    folder: Path | None = None
    """None for `runs/NAME-HASH`."""
    fresh: bool = False
    source: PointSource = field(default_factory=ThisProcess)
    observer: Observer = field(default_factory=Observer)
    keep: Mapping[int, Choices] | None = None
    """Automatic choices for a new archive to take over."""
    shard: Shard | None = None
    donors: Sequence[Path] | None = None
    """The archives whose points may be reused, if not the earlier ones beside the folder."""
    spent: float = 0.0
    """The seconds of the time budget that earlier steps took."""


@dataclass(frozen=True)
class Outcome:
    """How a run ended, once it had begun to compute or had found its results."""

    folder: Path
    """Where these results are."""
    results: Results | StudyResults
    """Its points are read from the folder as they are needed."""
    verdicts: list[Verdict]
    errors: list[FlowsimError]
    """The gravest first."""
    interruption: BaseException | None = None


def run_experiment(experiment: Experiment, options: RunOptions) -> Outcome:
    """Raises a FlowsimError if the run cannot begin, or its archive cannot be written."""
    folder = options.folder or _default_folder(experiment)
    if options.shard and not options.folder:
        folder = folder.with_name(f"{folder.name}-shard-{options.shard.index}-of-{options.shard.total}")
    run = _Run(experiment, folder, options)
    with run.deadline.reporting_late_plans():
        return run.to_its_end()


def make_way(folder: Path, config: LoadedConfig, options: RunOptions) -> Sequence[Path]:
    """Moves an earlier form of the config out of the folder, and gives the archives to reuse points from."""
    if options.donors is not None:
        return options.donors
    with writing_to(folder):
        if moved := set_aside(folder, config):
            options.observer.say(f"the config has changed: the earlier results are now in {moved}")
    return [] if options.fresh else earlier_runs(folder, is_default=options.folder is None)


def check_intact(folder: Path) -> None:
    try:
        verify(folder, allow_extra=True)
    except CheckError as error:
        last = replace(error.diagnostics[-1], help="`--fresh` computes the results anew")
        raise CheckError(*error.diagnostics[:-1], last) from None


def _default_folder(experiment: Experiment) -> Path:
    """The folder that the first release chose, if it left its run unfinished there."""
    own, then = (
        layout.default_folder(experiment.name, one) for one in (experiment.digest, digest_then(experiment))
    )
    provenance = provenance_of(FolderFiles(then)) if then.is_dir() and not own.exists() else None
    is_resumed = provenance and (
        provenance.experiment == experiment.digest or not is_complete(FolderFiles(then))
    )
    return then if is_resumed else own


class _Run:
    def __init__(self, experiment: Experiment, folder: Path, options: RunOptions) -> None:
        self.experiment, self.folder, self.options = experiment, folder, options
        self.observer = options.observer
        self.deadline = Deadline.of(experiment.points, options.spent)
        self.failures: list[PointOutcome] = []
        self.own: Sequence[int] = range(len(experiment.points))
        """The points that this run is to compute."""
        if shard := options.shard:
            self.own = [
                index
                for index, chain in enumerate(experiment.points.chains())
                if chain % shard.total == shard.index
            ]

    def to_its_end(self) -> Outcome:
        self._warn(self.experiment.warnings)
        # A new experiment is planned before its folder is made, so that a refusal leaves no trace.
        is_earlier = self.options.donors is None and holds_earlier(self.folder, self.experiment)
        is_known = not is_earlier and holds_archive(self.folder, self.experiment)
        planned = None if is_known else self._plan(self.options.keep)
        self.donors = make_way(self.folder, self.experiment, self.options)
        advice = f"free some space, or name another folder with `--out`; {_RESUME}"
        with writing_to(self.folder, advice), locked(self.folder, self.experiment):
            if not holds_archive(self.folder, self.experiment):
                return self._compute(self.folder, planned)
            self._check_shard()
            if self.options.fresh:
                return self._compute_afresh()
            self._check_provenance()
            return self._reprint() if is_complete(FolderFiles(self.folder)) else self._compute(self.folder)

    def _check_shard(self) -> None:
        provenance, shard = provenance_of(FolderFiles(self.folder)), self.options.shard
        if shard and provenance and provenance.shard != shard:
            held = "shard {}/{}".format(*provenance.shard) if provenance.shard else "the whole run"
            raise layout.unusable(self.folder, f"the folder holds {held}", _OWN_FOLDER)

    def _check_provenance(self) -> None:
        provenance, advice = provenance_of(FolderFiles(self.folder)), "`--fresh` computes the results anew"
        if provenance is None:
            raise layout.unusable(self.folder, f"`{layout.PROVENANCE}` is missing or damaged", advice)
        if provenance.experiment != self.experiment.digest:
            with TemporaryDirectory(prefix="flowsim-") as scratch:
                if was_misread(Archive(self.folder), self.experiment, Path(scratch)):
                    raise layout.unusable(self.folder, f"{MISREAD}, so its results are wrong", advice)

    def _reprint(self) -> Outcome:
        check_intact(self.folder)
        self.observer.say(f"already complete in {self.folder}: reprinting it (`--fresh` computes anew)")
        with ArchiveWriter(self.folder, self.experiment) as writer:
            points = writer.published()
            judgement = judge_run(self.experiment.points, points, is_whole=True)
            writer.keep_current(points, judgement.verdicts, judgement.summaries)
        return self._outcome(writer, "complete", judgement)

    def _compute_afresh(self) -> Outcome:
        root = fresh_root(self.folder)
        planned = None
        if provenance_of(FolderFiles(root)) is None:
            remove_tree(root)
        elif holds_archive(root, self.experiment):
            try:
                planned = self._plan_again(root)
            except (BudgetError, ConfigError):
                planned = self._plan(self.options.keep)
                remove_tree(root)
        outcome = self._compute(root, planned)
        assert isinstance(outcome.results, Results)
        status = outcome.results.status
        is_short = status == "incomplete" and len(outcome.results.points) < len(self.own)
        if is_short or (status == "failed" and is_complete(FolderFiles(self.folder))):
            self.observer.say(f"the earlier results in {self.folder} stay until the fresh ones are whole")
            return outcome
        replace_with_fresh(self.folder)
        results = replace(outcome.results, points=StoredPoints(FolderFiles(self.folder)).add_results())
        return replace(outcome, folder=self.folder, results=results)

    def _compute(self, root: Path, planned: Plans | None = None) -> Outcome:
        source, experiment = self.options.source, self.experiment
        with ArchiveWriter(root, experiment) as writer:
            is_new = writer.is_new
            planned = planned or (self._plan(self.options.keep) if is_new else self._plan_again(root))
            self._warn(warning for plan in planned.models for warning in plan.warnings)
            git = commit_of(experiment.path) if experiment.path else None
            if writer.begin(planned.texts(self.own), source.environment(), git, self.options.shard):
                self.observer.say(
                    "some records of the earlier run are damaged: what is lost is computed again"
                )
            if not is_new:
                finished = f"{len(writer.points.finished)} of {len(self.own)} points are finished"
                self.observer.say(f"resuming the run in {self.folder}: {finished}")
            wanted = (index for index in self.own if index not in writer.points.finished)
            for donor, count in reuse(writer, experiment, planned, wanted, self.donors).items():
                self.observer.say(f"reusing {plural(count, 'point')} from {donor}")
            stop = self._run_points(writer)
            if is_new and len(planned) == 1 and (refusal := self._refusal()):
                writer.discard()
                raise refusal
            return self._finish(writer, planned, stop)

    def _plan(self, keep: Mapping[int, Choices] | None) -> Plans:
        with self.deadline.planning():
            return self.options.source.plan(self.experiment, keep)

    def _plan_again(self, root: Path) -> Plans:
        keep = self.options.keep
        # A plan that cannot be read is made anew.
        with suppress(ConfigError):
            keep = recorded_choices(Archive(root))
        try:
            return self._plan(keep)
        except BudgetError as error:
            note = Diagnostic(
                error.diagnostics[0].code,
                f"the run in {self.folder} keeps the methods, devices and caps that it began with",
                help="resume it where those fit, or choose anew with `--fresh`",
            )
            raise BudgetError(*error.diagnostics, note) from None

    def _run_points(self, writer: ArchiveWriter) -> BaseException | None:
        """Returns what stopped the run early, if anything did."""
        pending = [index for index in self.own if index not in writer.points.finished]
        done = len(self.own) - len(pending)

        def tick(fraction: float) -> None:
            self.deadline.check()
            self.observer.advance(done + fraction)

        notes, ends_at = writer.root / layout.NOTES, self.deadline.ends_at
        context = RunContext(writer.scratch, writer.trace, tick, writer.also_in, notes, ends_at)
        self.observer.start(done, len(self.own))
        try:
            with closing(self.options.source.run(pending, context)) as points, self.deadline.enforced():
                for ended in points:
                    with self.deadline.deferred():
                        writer.record(ended.result)
                        self.failures += [ended] if ended.error else []
                    done += len(ended.result) if isinstance(ended.result, ResultColumns) else 1
                    self.observer.advance(done)
                    # The next point may need the memory that this one's outputs take.
                    del ended
        except (Stop, KeyboardInterrupt) as stop:
            return stop.with_traceback(None)
        finally:
            self.observer.stop()
        return None

    def _refusal(self) -> FlowsimError | None:
        """Bad input that showed only as the circuit ran."""
        return next((ended.error for ended in self.failures if isinstance(ended.error, ConfigError)), None)

    def _finish(self, writer: ArchiveWriter, planned: Plans, stop: BaseException | None) -> Outcome:
        finished = len(writer.points.finished)
        status: Status = "failed" if self.failures else "complete"
        if finished + len(self.failures) < len(planned):
            status = "incomplete"
        judgement = judge_run(self.experiment.points, writer.points, status != "incomplete")
        writer.finish(status, judgement.verdicts, judgement.summaries)
        outcome, is_short = (
            self._outcome(writer, status, judgement),
            finished + len(self.failures) < len(self.own),
        )
        if (shard := self.options.shard) and not is_short:
            self.observer.say(
                f"shard {shard.index}/{shard.total} has ended: `flowsim merge` joins it to the others"
            )
        if not isinstance(stop, OutOfTime):
            return replace(outcome, interruption=stop)
        if is_short:
            when = f" with {finished} of {len(self.own)} points finished"
            outcome.errors.insert(0, self.deadline.missed(when, f"raise `budget.time`; {_RESUME}"))
        return outcome

    def _outcome(self, writer: ArchiveWriter, status: Status, judgement: Judgement) -> Outcome:
        self._warn(judgement.warnings)
        errors = [self._failure()] if self.failures else []
        errors += [CheckError(*judgement.misses)] if judgement.misses else []
        results = Results(
            name=self.experiment.name,
            status=status,
            points=writer.points,
            summaries=judgement.summaries or None,
        )
        return Outcome(writer.root, results, judgement.verdicts, errors)

    def _failure(self) -> FlowsimError:
        """Points that failed only for want of memory did not fit; any other failure is the run's."""
        is_sweep = len(self.experiment.points) > 1
        findings = [
            replace(finding, message=f"{ended.points[0].label()}: {finding.message}") if is_sweep else finding
            for ended in sorted(self.failures, key=lambda ended: ended.points[0].index)
            for finding in (ended.error.diagnostics if ended.error else ())
        ]
        did_not_fit = all(isinstance(ended.error, BudgetError) for ended in self.failures)
        return BudgetError(*findings) if did_not_fit else RunError(*findings)

    def _warn(self, warnings: Iterable[Diagnostic]) -> None:
        for warning in dict.fromkeys(warnings):
            self.observer.warn(warning)
