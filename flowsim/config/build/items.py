"""One item of `gates`, other than a loop, as operations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flowsim.circuit.expression import Expression, is_constant
from flowsim.circuit.formula import NAME, Form, brief, combine
from flowsim.circuit.gate_names import gate_help
from flowsim.circuit.gates import GATE_NAMES, GateSpec
from flowsim.circuit.io.arrays import matrix_width, nearest_unitary
from flowsim.circuit.io.pauli_sums import PauliParser, sum_of
from flowsim.circuit.operations import (
    DELAY,
    PAULI_ROTATION,
    UNITARY,
    UNKNOWN_DURATION,
    Duration,
    Gate,
    Measure,
    Operation,
    Reset,
    Snapshot,
    delay,
)
from flowsim.codes import Code
from flowsim.config.build.evolutions import EVOLVE
from flowsim.config.build.matrices import in_own_order, read_array
from flowsim.config.build.quantities import duration
from flowsim.config.build.qubits import WEIGHT, Group, Register, distinct, pattern_of
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted, stray_key_help
from flowsim.config.yaml.data import described
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, Diagnostic
from flowsim.records.text import plural

REPEAT, INVERSE = "repeat", "inverse"


@dataclass(frozen=True)
class Kind:
    """A key that says what an item is, beside the rows of the gate table."""

    doc: str
    options: tuple[str, ...] = ()


GATE_OPTIONS = ("params", "controls", INVERSE)
ITEM_KINDS: dict[str, Kind] = {
    UNITARY: Kind(
        "The gate whose matrix is `matrix`, on these qubits.", ("matrix", "order", "controls", INVERSE)
    ),
    PAULI_ROTATION: Kind("exp(-i theta P/2) for a Pauli string P such as `X0 Y1 Z5`.", GATE_OPTIONS),
    EVOLVE: Kind("exp(-iHt), for an observable's name or a Pauli sum H.", ("time", "trotter", INVERSE)),
    "measure": Kind("Measures each of these qubits into the classical bit of the same number."),
    "reset": Kind("Returns each of these qubits to 0."),
    DELAY: Kind("Waits on each of these qubits. Only noise can tell.", ("duration",)),
    "snapshot": Kind("Names this moment, for outputs with `at`.", ("dt",)),
    "barrier": Kind("Does nothing."),
    REPEAT: Kind("Runs the item's own `gates` this many times.", ("as", "gates", INVERSE)),
    INVERSE: Kind("With `true`, the inverse of the item's own `gates`.", ("gates",)),
}
_OPTIONS = ("params", "controls", "matrix", "order", "as", "gates", "time", "trotter", "duration", "dt")
_ANGLE_WORDS = ("angle", "angles", "theta", "phi", "param", "parameters")


def head_of(scope: Scope, item: Any, at: At) -> str:
    """The key that says what the item is. Refuses keys that do not go with it."""
    if not isinstance(item, dict) or not item:
        message = f"an item of `gates` is a gate with its qubits, not {described(item)}"
        raise scope.error(Code.VALUE, message, at, "write `- h: 0` or `- {rx: 0, params: pi/2}`")
    heads = [key for key in item if key.lower() in GATE_NAMES or key.lower() in ITEM_KINDS]
    if len(heads) > 1 and INVERSE in heads:
        heads.remove(INVERSE)
    if len(heads) > 1:
        message = f"the item holds {quoted(heads[:5])}, but may hold only one gate"
        raise scope.error(
            Code.CONFLICT, message, (*at, heads[1]), "start each gate with its own `- `", key=True
        )
    if not heads:
        raise _no_gate(scope, item, at)
    head: str = heads[0]
    options = ITEM_KINDS[head.lower()].options if head.lower() in ITEM_KINDS else GATE_OPTIONS
    strays = [key for key in item if key != head and key not in options]
    if strays:
        raise ConfigError(*(_stray(scope, key, head, options, at) for key in strays))
    return head


def _no_gate(scope: Scope, item: dict[str, Any], at: At) -> ConfigError:
    key = next((key for key in item if key not in _OPTIONS), None)
    if key is None:
        help = "add `repeat: N`" if "gates" in item else "write `- {rx: 0, params: pi/2}`, with one dash"
        return scope.error(Code.MISSING_KEY, "the item names no gate", at, help)
    help = (
        stray_key_help(key, ())
        or gate_help(key, [*GATE_NAMES, *ITEM_KINDS])
        or "write a name from the table of gates as the key, as in `- cx: [0, 1]`, or give a `unitary`"
    )
    if re.fullmatch("(mc|cc)[a-z]+", key.lower()) and not help.endswith("?"):
        help = "any gate takes `controls`, as in `- {x: 2, controls: [0, 1]}`"
    if "(" in key:
        help = "give angles by `params`, as in `- {rx: 0, params: pi/2}`"
    return scope.error(Code.UNKNOWN_GATE, f"no gate is called `{brief(key)}`", (*at, key), help, key=True)


def _stray(scope: Scope, key: str, head: str, options: Sequence[str], at: At) -> Diagnostic:
    help = stray_key_help("params" if key in _ANGLE_WORDS else key, options)
    help = help or (f"it takes {quoted(options)}" if options else "it takes no other key")
    return Diagnostic(
        Code.UNKNOWN_KEY, f"`{head}` takes no `{brief(key)}`", scope.place((*at, key), key=True), help
    )


@dataclass(frozen=True)
class Items:
    scope: Scope
    register: Register
    watched: dict[Expression, At] = field(default_factory=dict)

    def operations(self, item: dict[str, Any], head: str, at: At) -> Sequence[Operation]:
        name, raw, qubits_at = head.lower(), item[head], (*at, head)
        if name in GATE_NAMES:
            return self._controlled(self._named(GATE_NAMES[name], item, head, at), item, at)
        if name == UNITARY:
            return self._controlled(self._unitary(item, head, at), item, at)
        if name == PAULI_ROTATION:
            return self._controlled(self._pauli_rotation(item, head, at), item, at)
        if name == "snapshot":
            if not isinstance(raw, str) or not raw:
                raise self.scope.error(
                    Code.VALUE, "a snapshot needs a name", qubits_at, "write `snapshot: step`"
                )
            return [Snapshot(raw)]
        groups = [] if raw is None and name == "barrier" else self.register.groups(raw, qubits_at, name, 1)
        if name == "barrier":
            return []
        if name == DELAY:
            wait = UNKNOWN_DURATION
            if item.get("duration") is not None:
                amount, has_unit = duration(self.scope, item["duration"], (*at, "duration"))
                wait = Duration(amount, "s" * has_unit)
            return [delay(qubit, wait) for (qubit,) in groups]
        return [Measure(qubit, qubit) if name == "measure" else Reset(qubit) for (qubit,) in groups]

    def _named(self, spec: GateSpec, item: dict[str, Any], head: str, at: At) -> list[Gate]:
        raw = item[head]
        if spec.qubits == 0:
            return [Gate(spec.name, (), self._phase_angle(item, head, at))]
        groups = self.register.groups(raw, (*at, head), head, spec.qubits)
        if not spec.params and "params" not in item:
            return [Gate(spec.name, group) for group in groups]
        if pattern_of(raw) == "edges":
            angles = self._edge_angles(spec.params, item, head, at)
        else:
            angles = self._angles(spec.params, len(groups), item, head, at)
        return [Gate(spec.name, group, params) for group, params in zip(groups, angles, strict=True)]

    def _phase_angle(self, item: dict[str, Any], head: str, at: At) -> tuple[Expression, ...]:
        """A global phase has no qubits, so its angle may stand in their place."""
        if "params" not in item and item[head] not in (None, []):
            return self._watch([self.scope.expression(item[head], (*at, head))], (*at, head))
        if item[head] not in (None, []):
            raise self.scope.error(
                Code.QUBIT, f"`{head}` takes no qubits", (*at, head), f"write `{head}: ANGLE`"
            )
        return self._angles(("theta",), 1, item, head, at)[0]

    def _angles(
        self, names: Sequence[str], groups: int, item: dict[str, Any], head: str, at: At
    ) -> list[tuple[Expression, ...]]:
        """The angles for each group."""
        raw, params_at = item.get("params"), (*at, "params")
        if isinstance(raw, list) and len(raw) == groups and raw and all(isinstance(row, list) for row in raw):
            rows = [
                (self._forms(row, (*params_at, index)), (*params_at, index)) for index, row in enumerate(raw)
            ]
            return [self._all_angles(forms, names, head, row_at, 1) for forms, row_at in rows]
        forms = self._forms(raw, params_at)
        if len(names) == 1 and isinstance(forms, tuple) and len(forms) == groups:
            return [(angle,) for angle in self._watch(forms, params_at)]
        return [self._all_angles(forms, names, head, params_at, groups)] * groups

    def _forms(self, raw: Any, at: At) -> Form:
        return () if raw is None else self.scope.form_or_list(raw, at)

    def _all_angles(
        self, forms: Form, names: Sequence[str], head: str, at: At, groups: int
    ) -> tuple[Expression, ...]:
        angles = forms if isinstance(forms, tuple) else (forms,)
        if len(names) == 1 and isinstance(forms, tuple) and forms and groups > 1:
            message = f"`{head}` acts {groups} times, but the list has {plural(len(forms), 'angle')}"
            raise self.scope.error(Code.ANGLES, message, at, f"give one angle for all, or a list of {groups}")
        if len(angles) != len(names):
            message = f"`{head}` takes {plural(len(names), 'angle')}, not {len(angles)}"
            wanted = names[0] if len(names) == 1 else f"[{', '.join(names)}]"
            raise self.scope.error(
                Code.ANGLES, message, at, f"write `params: {wanted}`" if names else "remove `params`"
            )
        return self._watch(angles, at)

    def _edge_angles(
        self, names: Sequence[str], item: dict[str, Any], head: str, at: At
    ) -> list[tuple[Expression, ...]]:
        edges, scope = self.register.edges or (), self.scope
        if not names or WEIGHT not in NAME.findall(str(item.get("params"))):
            if any(edge.weight != 1 for edge in edges) and not isinstance(item.get("params"), list | None):
                self._warn_of_weight(item, head, at)
            return self._angles(names, len(edges), item, head, at)
        if WEIGHT in scope.known():
            message = "`weight` could be the edge's weight or your own name"
            raise scope.error(
                Code.CONFLICT, message, (*at, "params"), "rename the parameter or loop variable"
            )
        try:
            return [self._angles_on_edge(names, index, item, head, at) for index in range(len(edges))]
        finally:
            scope.variables.pop(WEIGHT, None)
            scope.variables_read.discard(WEIGHT)

    def _angles_on_edge(
        self, names: Sequence[str], index: int, item: dict[str, Any], head: str, at: At
    ) -> tuple[Expression, ...]:
        edges, raw, params_at = self.register.edges or (), item["params"], (*at, "params")
        self.scope.variables[WEIGHT] = edges[index].weight
        if isinstance(raw, list) and len(raw) == len(edges) and (len(names) == 1 or isinstance(raw[0], list)):
            raw, params_at = raw[index], (*params_at, index)
            return self._all_angles(self._forms(raw, params_at), names, head, params_at, 1)
        return self._all_angles(self._forms(raw, params_at), names, head, params_at, len(edges))

    def _warn_of_weight(self, item: dict[str, Any], head: str, at: At) -> None:
        if not isinstance(self._forms(item["params"], (*at, "params")), tuple):
            message = f"the edges have weights, but this `{head}` gives them all the same angle"
            help = f"write `params: ({brief(item['params'])})*weight`"
            self.scope.findings.warn(Code.WEIGHT_IGNORED, message, self.scope.place((*at, "params")), help)

    def _watch(self, angles: Sequence[Expression], at: At) -> tuple[Expression, ...]:
        for angle in angles:
            if not is_constant(angle):
                self.watched.setdefault(angle, at)
        return tuple([float(angle) if isinstance(angle, int) else angle for angle in angles])

    def _unitary(self, item: dict[str, Any], head: str, at: At) -> list[Gate]:
        scope, matrix_at = self.scope, (*at, "matrix")
        if item.get("matrix") is None:
            raise scope.missing("`unitary` needs `matrix`", at, "give its rows, or a .npy file")
        matrix = read_array(scope, item["matrix"], matrix_at)
        with scope.placing(matrix_at):
            width, raw = matrix_width(matrix), item[head]
            listed = len(raw) if isinstance(raw, list) and raw and not isinstance(raw[0], list) else width
            if listed != width:
                message = f"the matrix is {len(matrix)}×{len(matrix)}, which does not fit {listed} qubits"
                help = "on k qubits it must be 2^k × 2^k; to apply it several times, list groups: [[0], [1]]"
                raise ConfigError.of(Code.MATRIX, message, help=help)
            matrix = in_own_order(scope, nearest_unitary(matrix), item.get("order"), matrix_at)
        return [
            Gate(UNITARY, group, matrix=matrix)
            for group in self.register.groups(raw, (*at, head), head, width)
        ]

    def _pauli_rotation(self, item: dict[str, Any], head: str, at: At) -> list[Gate]:
        scope, raw = self.scope, item[head]
        with scope.placing((*at, head)):
            help = "write one string such as `X0 Y1 Z5`, and put any factor into `params`"
            error = ConfigError.of(Code.VALUE, f"{described(raw)} is not one Pauli string", help=help)
            if not isinstance(raw, str):
                raise error
            pauli = sum_of(PauliParser(scope, self.register.declared, scope.zero_right()).read(raw))
            if pauli.coefficients != (1.0,):
                raise error
        (angles,) = self._angles(("theta",), 1, item, head, at)
        factors = dict(pauli.strings[0].factors())
        if not factors:
            return [Gate("global_phase", (), self._watch([combine("*", -0.5, angles[0])], (*at, "params")))]
        return [Gate(PAULI_ROTATION, tuple(factors), angles, paulis="".join(factors.values()))]

    def _controlled(self, gates: list[Gate], item: dict[str, Any], at: At) -> list[Gate]:
        if item.get("controls") is None:
            return gates
        controls: Group = distinct(self.scope, item["controls"], (*at, "controls"), self.register.qubits)
        both = set(controls).intersection(qubit for gate in gates for qubit in gate.qubits)
        if both:
            message = f"qubit {min(both)} is both a control and one of the gate's own qubits"
            raise self.scope.error(Code.QUBIT, message, (*at, "controls"), "list each qubit once")
        return [gate._replace(controls=controls) for gate in gates]
