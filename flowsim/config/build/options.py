"""The sections that say how to run: `budget`, `trajectories`, and each method's own."""

from dataclasses import replace
from typing import Any

from flowsim.codes import Code
from flowsim.config.build.quantities import duration, size
from flowsim.config.build.scope import Scope
from flowsim.config.point import Budget, default_options
from flowsim.config.schema.fields import Section
from flowsim.config.schema.models import BudgetSection
from flowsim.config.schema.root import METHOD_SECTIONS, declared_options

MAX_THREADS = 4096
MAX_TRAJECTORIES = 10**8


def build_budget(scope: Scope, section: BudgetSection | None) -> Budget:
    section = section or BudgetSection()
    sizes, seconds, threads = {}, None, None
    for key in ("host_memory", "device_memory", "workspace"):
        if getattr(section, key) is not None:
            with scope.collecting(("budget", key)):
                sizes[key] = size(scope, getattr(section, key), ("budget", key))
    with scope.collecting(("budget", "time")):
        if section.time is not None:
            seconds = float(duration(scope, section.time, ("budget", "time"))[0])
        if seconds == 0:
            raise scope.error(
                Code.VALUE, "no run fits into no time", ("budget", "time"), "remove it for no limit"
            )
    with scope.collecting(("budget", "threads")):
        if section.threads is not None:
            threads = scope.integer(section.threads, ("budget", "threads"), 1, MAX_THREADS)
    return Budget(**sizes, seconds=seconds, threads=threads)


def build_options(scope: Scope, *sections: Section | None) -> dict[str, Any]:
    """Each method's options, from its section in the order of METHOD_SECTIONS."""
    options = default_options()
    for method, section in zip(METHOD_SECTIONS, sections, strict=True):
        for name, option, _ in declared_options(options[method]):
            at = method, name
            with scope.collecting(at):
                if (value := getattr(section, name, None)) is None:
                    continue
                if option.whole:
                    value = scope.integer(value, at, *option.whole)
                elif not option.words:
                    value = float(scope.number(value, at, *option.between))
                options[method] = replace(options[method], **{name: value})
    return options


def build_trajectories(scope: Scope, raw: float | str) -> int:
    with scope.collecting(("trajectories",)):
        return scope.integer(raw, ("trajectories",), 2, MAX_TRAJECTORIES)
    return 0
