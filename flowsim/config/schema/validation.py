"""Plain data checked against the models, with pydantic's errors turned into placed findings."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from flowsim.circuit.formula import NAME, brief
from flowsim.codes import Code
from flowsim.config.findings import Findings, quoted, stray_key_help
from flowsim.config.schema.fields import LIST, MAPPING, SCALAR, Stray
from flowsim.config.schema.models import BudgetSection, CircuitSection
from flowsim.config.schema.root import METHOD_SECTIONS, Config
from flowsim.config.yaml.data import depth_within, described, dotted, replaced
from flowsim.config.yaml.document import At
from flowsim.errors import Diagnostic, Place

_WANTED = {
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "string_type": "text",
    "bool_type": "`true` or `false`",
}
_EXAMPLES = {
    "observables": "write `observables: {NAME: [{sum: -Z(i) Z(j), over: chain}, 0.5 X0]}`",
    "circuit": "write `circuit: {file: FILE}`, or give it `qubits` and `gates`",
    "outputs": "write `outputs: {NAME: {counts: 1000}}`",
    "expect": "write `expect: {OUTPUT: {value: 0.5, atol: 1e-9}}`",
    "noise": "write `noise: [{after: cx, depolarizing: 0.01}]`",
    "sweep": "give each key a list of values, or `{from: 0, to: 1, points: 11}`",
    "budget": "write `budget: {host_memory: 8 GiB}`",
}
_SYNONYMS = {
    "shots": "write `outputs: {NAME: {counts: SHOTS}}`",
    "params": "did you mean `parameters`?",
    "backend": "`method`, `device` and `engine` say how to simulate",
    "step": "give the number of values as `points`",
}
HOMES = {
    **dict.fromkeys(Config.known_keys(), ""),
    **dict.fromkeys(CircuitSection.known_keys(), "circuit"),
    **dict.fromkeys(BudgetSection.known_keys(), "budget"),
    **{key: name for name, section in reversed(METHOD_SECTIONS.items()) for key in section.known_keys()},
}
"""The section that each key belongs under, or "" for the top level."""


def validate(
    data: Mapping[str, Any], place: Callable[..., Place], findings: Findings
) -> tuple[Config, frozenset[At]]:
    """The config without its faults, so that the rest can still be checked; and what was left out."""
    removed: set[At] = set()
    while True:
        try:
            return Config.model_validate(data), frozenset(removed)
        except ValidationError as error:
            faults = {_path(fault, data): fault for fault in reversed(error.errors(include_url=False))}
        damaged = {
            at[:-1] for at in removed.union(faults) if at not in faults or faults[at]["type"] != "missing"
        }
        cuts = set()
        for at, fault in reversed(faults.items()):
            is_missing = fault["type"] == "missing"
            if not (is_missing and at[:-1] in damaged):
                findings.add(_finding(fault, at, place))
            cuts.add(_enclosing_key(at[:-1] if is_missing else at))
        removed |= cuts
        data = replaced(data, dict.fromkeys(cuts))


def _path(fault: ErrorDetails, data: Any) -> At:
    at = tuple(step for step in fault["loc"] if step not in (MAPPING, LIST, SCALAR))
    return at if fault["type"] == "missing" else at[: depth_within(data, at)]


def _enclosing_key(at: At) -> At:
    """Taking an item out of a list would move the others, so the whole list goes."""
    while isinstance(at[-1], int):
        at = at[:-1]
    return at


def unknown_key_help(key: str, known: tuple[str, ...]) -> str:
    if key in HOMES and key not in known:
        return f"`{key}` belongs {f'under `{HOMES[key]}`' if HOMES[key] else 'at the top level'}"
    return _SYNONYMS.get(key) or stray_key_help(key, known) or f"the keys here are {quoted(known)}"


def _finding(fault: ErrorDetails, at: At, place: Callable[..., Place]) -> Diagnostic:
    key, value, context = str(at[-1]), fault["input"], fault.get("ctx", {})
    owner = f"`{brief(dotted(at[:-1]))}`" if at[:-1] else "a config"
    if isinstance(value, Stray):
        message = f"{owner} has no key `{brief(key)}`"
        help = unknown_key_help(key, value.known)
        if at[0] == "sweep" and key in HOMES:
            help = f"sweep it by its dotted path, `{dotted(at[1:])}`"
        return Diagnostic(Code.UNKNOWN_KEY, message, place(at, key=True), help)
    if fault["type"] == "missing":
        return Diagnostic(
            Code.MISSING_KEY, f"{owner} needs `{key}`", place(at[:-1], key=True), "add that key"
        )
    wanted = _WANTED.get(fault["type"]) or f"`{str(context.get('expected', 'another value')).lower()}`"
    cause = context.get("cause") or f"takes {wanted}, not {described(value)}"
    help = context.get("help") or _EXAMPLES.get(str(at[0]), "")
    if fault["type"] == "literal_error":
        help = f"write `{key}: {wanted.strip('`')}`, or remove the key"
    if value is None and isinstance(at[-1], str):
        help = (not NAME.fullmatch(key) and stray_key_help(key, ())) or "give it a value, or remove the key"
    return Diagnostic(Code.VALUE, f"`{brief(dotted(at))}` {cause}", place(at), help)
