"""Runs a study's steps in their order, each into an archive of its own within the study's."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flowsim.archive import layout
from flowsim.archive.durable import remove_tree, writing_to
from flowsim.archive.files import FolderFiles
from flowsim.archive.fresh import fresh_root, replace_with_fresh
from flowsim.archive.lock import holds_archive, locked, provenance_of
from flowsim.archive.provenance import commit_of
from flowsim.archive.reuse import holds_earlier
from flowsim.archive.study import StudyArchive, begin_study, finish_study
from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.config.points import Points
from flowsim.config.step_points import Handover, handed_over
from flowsim.config.steps import Step
from flowsim.config.study import Study
from flowsim.config.yaml.data import value_at
from flowsim.errors import CheckError, ConfigError, FlowsimError
from flowsim.planner.experiment import PlannedPoints
from flowsim.planner.overheads import Footprint
from flowsim.planner.study import of_step, plan_study
from flowsim.records.plan import Choices
from flowsim.records.results import STEPS, PointResult, Results, Status
from flowsim.runtime.stopping import Deadline, Stop
from flowsim.workflow.run import Outcome, RunOptions, check_intact, make_way, run_experiment

KeptChoices = Callable[[Experiment], Mapping[int, Choices] | None]


def run_config(
    config: Experiment | Study, options: RunOptions, keep: KeptChoices = lambda _: None
) -> Outcome:
    """`keep` gives the automatic choices that an experiment, or a step, is to take over."""
    if isinstance(config, Experiment):
        return run_experiment(config, replace(options, keep=keep(config)))
    if options.shard:
        message = "`--shard` splits one sweep, so it takes a config without `steps`"
        help = "spread the steps' points with `--slurm` or `--workers`, or move a lone step's keys to the top"
        raise ConfigError.of(Code.USAGE, message, help=help)
    return _StudyRun(config, options, keep).to_its_end()


class _StudyRun:
    def __init__(self, study: Study, options: RunOptions, keep: KeptChoices) -> None:
        self._study, self._options, self._keep = study, options, keep
        self._folder = options.folder or layout.default_folder(study.name, study.digest)
        self._began = time.monotonic()
        self._handovers: dict[str, list[Handover]] = {}
        self._errors: list[FlowsimError] = []
        self._interruption: BaseException | None = None

    def to_its_end(self) -> Outcome:
        study, folder, options = self._study, self._folder, self._options
        for warning in study.warnings:
            options.observer.warn(warning)
        is_known = not holds_earlier(folder, study) and holds_archive(folder, study)
        if options.fresh or not is_known:
            # All is planned before the folder is made, so that a refusal leaves no trace.
            for _ in plan_study(study, self._foresee):
                pass
        donors = make_way(folder, study, options)
        with writing_to(folder), locked(folder, study):
            root = fresh_root(folder) if options.fresh and is_known else folder
            if root != folder and provenance_of(FolderFiles(root)) is None:
                remove_tree(root)
            if not (is_current := root == folder and is_known and self._is_current()):
                begin_study(root, study, commit_of(study.path) if study.path else None)
            status = self._run_steps(root, donors)
            if not is_current:
                finish_study(root, study, status)
            if root != folder and status == "complete":
                replace_with_fresh(folder)
                root = folder
            elif root != folder:
                options.observer.say(f"the earlier results in {folder} stay until the fresh ones are whole")
        archive = StudyArchive(root, streaming=True)
        errors = sorted(self._errors, key=lambda error: isinstance(error, CheckError))
        return Outcome(root, archive.results, archive.checks, errors, self._interruption)

    def _foresee(self, points: Points, loaded: frozenset[Footprint]) -> PlannedPoints | None:
        deadline = Deadline.of(points)
        with deadline.reporting_late_plans(), deadline.planning():
            return self._options.source.foresee(points, loaded)

    def _is_current(self) -> bool:
        """Whether the archive is complete, and stays as it is."""
        archive = StudyArchive(self._folder, streaming=True)
        if archive.status != "complete":
            return False
        check_intact(self._folder)
        return archive.config | {"budget": None} == {**self._study.resolved, "budget": None}

    def _run_steps(self, root: Path, donors: Sequence[Path]) -> Status:
        unfinished, say = set[str](), self._options.observer.say
        for name, step in self._study.steps.items():
            if needed := [one.name for one in step.earlier if one.name in unfinished]:
                say(f"step {name} is not run, as it needs {needed[0]}")
                unfinished.add(name)
                continue
            say(f"step {name}")
            try:
                status = self._run_step(step, root / STEPS / name, donors)
            except FlowsimError as error:
                self._errors.append(of_step(name, error))
                status = "failed"
            except (Stop, KeyboardInterrupt) as stop:
                self._interruption, status = stop.with_traceback(None), "incomplete"
            if status == "incomplete" or self._interruption:
                return "incomplete"
            unfinished |= {name} if status == "failed" else set()
        return "failed" if unfinished else "complete"

    def _run_step(self, step: Step, folder: Path, donors: Sequence[Path]) -> Status:
        """A step's own `budget.time` counts from its start, and a shared one from the study's."""
        experiment = self._study.experiment(step.name, self._handovers)
        options = replace(
            self._options,
            folder=folder,
            fresh=False,
            keep=self._keep(experiment),
            donors=[own for donor in donors for own in sorted((donor / STEPS).glob("*"))],
            spent=0.0 if value_at(step.written, ("budget", "time")) else time.monotonic() - self._began,
        )
        try:
            outcome = run_experiment(experiment, options)
        except CheckError:
            # The study is unfinished, as a complete one has been checked whole.
            self._options.observer.say(f"the files of step {step.name} are damaged: it is computed again")
            outcome = run_experiment(experiment, replace(options, fresh=True))
        self._errors += [of_step(step.name, error) for error in outcome.errors]
        self._interruption = outcome.interruption
        assert isinstance(outcome.results, Results)
        if outcome.results.status == "complete" and self._study.is_used(step.name):
            self._handovers[step.name] = [
                _handover(experiment, point, folder) for point in outcome.results.points
            ]
        return outcome.results.status


def _handover(experiment: Experiment, point: PointResult, folder: Path) -> Handover:
    states = {
        name: folder.absolute() / one.value
        for name, one in point.outputs.items()
        if isinstance(one.value, str)
    }
    model = experiment.points.like(point.index)
    return Handover(point.settings, handed_over(model.values, point.optimum or {}), states, model.values)
