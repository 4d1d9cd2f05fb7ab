"""Every finding in a set of configs: the loader's, then the planner's."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from flowsim.codes import Code
from flowsim.config.study import Study, load_config
from flowsim.errors import Diagnostic, FlowsimError, Place
from flowsim.linter.discovery import FoundFile, configs_in
from flowsim.planner.experiment import plan_findings
from flowsim.planner.study import study_findings
from flowsim.records.machine import Machine

_INCOMPLETE = (Code.MISSING_KEY, Code.UNKNOWN_NAME)
"""What a base lacks when it leaves parts to the configs that extend it."""


@dataclass(frozen=True)
class Report:
    configs: tuple[Path, ...]
    findings: tuple[Diagnostic, ...]
    """Each has a place, and stands once however many configs share its file."""

    @property
    def errors(self) -> int:
        return sum(finding.severity == "error" for finding in self.findings)

    @property
    def warnings(self) -> int:
        return len(self.findings) - self.errors


def lint_paths(paths: Iterable[str | Path], machine: Machine | None = None) -> list[Diagnostic]:
    """The findings of `lint`."""
    return list(lint(paths, machine).findings)


def lint(paths: Iterable[str | Path], machine: Machine | None = None) -> Report:
    """Check files, and the configs in folders. Without a machine, a run need only fit its own budget."""
    configs: dict[str, FoundFile] = {}
    findings: list[Diagnostic] = []
    for path in map(Path, paths):
        found = list(configs_in(path)) if os.path.isdir(path) else [FoundFile.of(path)]  # noqa: PTH112
        if not found:
            help = "a config is a `.yaml` file with a `circuit`; `flowsim init` writes one"
            findings.append(Diagnostic(Code.FILE, "the folder holds no config", Place(str(path)), help))
        for candidate in found:
            configs.setdefault(os.path.realpath(candidate.path), candidate)
    bases = {candidate.base for identity, candidate in configs.items() if candidate.base != identity}
    for identity, candidate in configs.items():
        own = _findings_of(candidate.path, machine)
        if not (identity in bases and any(finding.code in _INCOMPLETE for finding in own)):
            findings += own
    return Report(tuple(candidate.path for candidate in configs.values()), tuple(dict.fromkeys(findings)))


def _findings_of(path: Path, machine: Machine | None) -> list[Diagnostic]:
    try:
        loaded = load_config(path)
        if isinstance(loaded, Study):
            planned = study_findings(loaded, machine)
        else:
            place = loaded.points[0].place
            planned = [
                replace(one, place=one.place or place) for one in plan_findings(loaded.points, machine)
            ]
        findings = [*loaded.warnings, *planned]
    except FlowsimError as error:
        findings = list(error.diagnostics)
    return [_placed(finding, path) for finding in findings]


def _placed(finding: Diagnostic, config: Path) -> Diagnostic:
    """A file has one name, by whichever config it was reached."""
    place = finding.place or Place(str(config))
    return replace(finding, place=replace(place, file=os.path.normpath(place.file)))
