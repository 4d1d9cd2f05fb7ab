"""The `expect` section, checked against the outputs."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flowsim.circuit.formula import brief
from flowsim.codes import Code
from flowsim.config.build.circuits import ParsedCircuit
from flowsim.config.build.matrices import complex_number
from flowsim.config.build.outputs import Requests, check_bitstring
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.point import Check, Summary, evaluate_within
from flowsim.config.schema.models import ExpectSection
from flowsim.config.yaml.data import described
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, did_you_mean
from flowsim.outputs.request import Request
from flowsim.records.text import plural

_EPSILON = {"double": sys.float_info.epsilon, "single": 2.0**-23}


def request_named(
    scope: Scope, name: str, at: At, outputs: Collection[str], requests: Requests, *, key: bool
) -> Request:
    """The request that `expect` or an optimisation names."""
    if name in requests.by_name:
        return requests.by_name[name]
    if name in outputs or scope.shared.damaged & {("outputs",), ("outputs", name)}:
        raise ConfigError
    help = did_you_mean(name[:100], outputs) or (
        f"the outputs are {quoted(list(outputs)[:10])}" if outputs else ""
    )
    raise scope.error(Code.UNKNOWN_NAME, f"no output is called `{brief(name)}`", at, help, key=key)


def build_checks(
    scope: Scope,
    expect: Mapping[str, ExpectSection],
    outputs: Collection[str],
    requests: Requests,
    written: ParsedCircuit,
    precision: str,
    index: int,
    points: int,
    summaries: Collection[str] | None,
) -> tuple[Check, ...]:
    checks = []
    for name, entry in expect.items():
        at = ("expect", name)
        if name not in outputs and (name in (summaries or ()) or ("summaries", name) in scope.shared.damaged):
            continue
        with scope.collecting(at):
            request = request_named(scope, name, at, outputs, requests, key=True)
            raw, raw_at = _expected(scope, entry, at, index, points)
            checks.append(
                _check(scope, entry, at, request, _Shape(scope, request, written).read(raw, raw_at))
            )
            _warn_if_too_fine(scope, checks[-1], request, precision)
    return tuple(checks)


def build_summary_checks(
    scope: Scope,
    expect: Mapping[str, ExpectSection],
    summaries: Mapping[str, Summary],
    requests: Requests,
    written: ParsedCircuit,
) -> tuple[Check, ...]:
    """A summary has the shape of its output."""
    checks = []
    for name, entry in expect.items():
        if name in summaries and (request := requests.by_name.get(summaries[name].output)):
            at, rows = ("expect", name), len(entry.values or [None])
            with scope.collecting(at):
                for row in range(rows):
                    value = _Shape(scope, request, written).read(*_expected(scope, entry, at, row, rows))
                    check = _check(scope, entry, at, request, value)
                    checks.append(replace(check, row=None if entry.values is None else row))
    return tuple(checks)


def _expected(scope: Scope, entry: ExpectSection, at: At, index: int, points: int) -> tuple[Any, At]:
    if entry.value is None and entry.values is None:
        if entry.min is None and entry.max is None:
            raise scope.missing("the check needs `value`, `values`, `min` or `max`", at, "add one of them")
        return None, at
    if scope.one_of(entry, ("value", "values"), at) == "value" or entry.values is None:
        return entry.value, (*at, "value")
    if len(entry.values) != points:
        message = f"`values` has {len(entry.values)} items, but the run has {plural(points, 'point')}"
        help = "give one for each sweep point, or one `value` for all; `--set expect=null` drops the checks"
        raise scope.error(Code.VALUE, message, (*at, "values"), help, key=True)
    if entry.values[index] is None:
        raise scope.error(
            Code.VALUE, "the point has no expected value", (*at, "values", index), "give it one"
        )
    return entry.values[index], (*at, "values", index)


def _check(scope: Scope, entry: ExpectSection, at: At, request: Request, value: Any) -> Check:
    if request.number == "file":
        message = "a saved state cannot be checked"
        raise scope.error(Code.CONFLICT, message, at, "ask for `amplitudes` or an `expectation`", key=True)
    formulas = {} if value is None else {"value": value}
    for name, key in (("minimum", "min"), ("maximum", "max")):
        if getattr(entry, key) is not None:
            formulas[name] = scope.expression(getattr(entry, key), (*at, key))
            scope.number(getattr(entry, key), (*at, key))
    fields = evaluate_within(formulas, scope.values)
    if fields.get("minimum", -sys.float_info.max) > fields.get("maximum", sys.float_info.max):
        raise scope.error(
            Code.CONFLICT, "`min` is above `max`, so no value can pass", (*at, "min"), "swap them"
        )
    for key in ("atol", "rtol", "sigmas"):
        if getattr(entry, key) is not None:
            fields[key] = float(scope.number(getattr(entry, key), (*at, key), 0))
    return Check(str(at[-1]), **fields, place=scope.place(at, key=True), formulas=formulas)


def _warn_if_too_fine(scope: Scope, check: Check, request: Request, precision: str) -> None:
    given = {key: value for key, value in (("atol", check.atol), ("rtol", check.rtol)) if value is not None}
    if (
        given
        and max(given.values()) < _EPSILON[precision]
        and not (request.number == "count" or check.sigmas)
    ):
        key = max(given, key=given.__getitem__)
        epsilon = _EPSILON[precision]
        message = (
            f"`{key}: {given[key]:g}` is finer than {precision} precision, which rounds at {epsilon:.1e}"
        )
        help = (
            "allow 1e-5 or more, or set `precision: double`"
            if precision == "single"
            else "allow 1e-12 or more"
        )
        scope.findings.warn(Code.TOLERANCE, message, scope.place(("expect", check.output, key)), help)


@dataclass(frozen=True)
class _Shape:
    """Reads an expected value into the shape of its output, with expressions in the place of numbers."""

    scope: Scope
    request: Request
    written: ParsedCircuit

    def read(self, raw: Any, at: At) -> Any:
        lengths = [] if self.request.at is None else [self.written.passes(self.request.at)]
        lengths += self.request.shape
        return None if raw is None or self.request.number == "file" else self._lists(raw, at, lengths)

    def _lists(self, raw: Any, at: At, lengths: Sequence[int | None]) -> Any:
        """One value may stand for every item of a list."""
        if isinstance(raw, str) and isinstance(form := self.scope.form(raw.strip()), tuple):
            raw = [f"{raw.strip()}({index})" for index in range(len(form))]
        if len(self.request.shape) == 2 and len(lengths) < 2 and not isinstance(raw, list):
            cell = self._amplitude if self.request.number == "complex" else self._number
            return [cell(raw, at)] * (lengths[0] or 1) if lengths else cell(raw, at)
        if not lengths and self.request.shape and self.request.number == "complex":
            return self._amplitude(raw, at)
        if not lengths or not isinstance(raw, list):
            return self._single(raw, at)
        if lengths[0] and len(raw) != lengths[0]:
            message = f"the output is a list of {lengths[0]}, but this list has {len(raw)} items"
            raise self.scope.error(
                Code.VALUE, message, at, "give one for each pass of the snapshot, or each qubit"
            )
        return [self._lists(item, (*at, index), lengths[1:]) for index, item in enumerate(raw)]

    def _single(self, raw: Any, at: At) -> Any:
        request = self.request
        if request.keys is None or isinstance(raw, int | float | str):
            return self._number(raw, at)
        if not isinstance(raw, dict) or not raw:
            message = f"the output maps bitstrings to values, but this is {described(raw)}"
            raise self.scope.error(Code.VALUE, message, at, 'write a mapping such as {"00": 0.5}')
        width, listed = request.keys
        asked = None if listed is None else set(listed)
        for text in raw:
            self._check_key(width, asked, text, (*at, text))
        read = self._amplitude if request.number == "complex" else self._number
        return {text: read(value, (*at, text)) for text, value in raw.items()}

    def _check_key(self, width: int, asked: set[str] | None, text: str, at: At) -> None:
        check_bitstring(self.scope, text, at, width, "bits", key=True)
        if asked is not None and text[:: -1 if self.scope.zero_right() else 1] not in asked:
            message = f"the output does not ask for `{brief(text)}`"
            raise self.scope.error(Code.BITSTRING, message, at, "add it to the output's list", key=True)

    def _number(self, raw: Any, at: At) -> Any:
        self.scope.number(raw, at)
        return self.scope.expression(raw, at)

    def _amplitude(self, raw: Any, at: At) -> list[Any]:
        if isinstance(raw, list) and len(raw) == 2:
            return [self._number(part, (*at, index)) for index, part in enumerate(raw)]
        number = complex_number(self.scope, raw, at)
        return [number.real, number.imag]
