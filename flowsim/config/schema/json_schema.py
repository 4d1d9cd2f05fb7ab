"""The config's JSON Schema, for editors, generated from the models."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from flowsim.circuit.gates import GATE_NAMES
from flowsim.config.build.items import ITEM_KINDS
from flowsim.config.schema.fields import case_blind
from flowsim.config.schema.models import GateItem
from flowsim.config.schema.root import WHOLE_STUDY_KEYS, Config
from flowsim.records.text import plural

_GATE_LIST = {"type": "array", "items": {"$ref": "#/$defs/GateItem"}}


class _Generator(GenerateJsonSchema):
    """Leaves room for a config that extends another: it may give part of a mapping, or remove a key."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        result = super().dict_schema(schema)
        if isinstance(result.get("additionalProperties"), dict):
            result["additionalProperties"] = _or_null(result["additionalProperties"])
        return result


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    notes = {key: schema[key] for key in ("description", "default") if schema.get(key) is not None}
    rest = {key: value for key, value in schema.items() if key not in ("description", "default")}
    choices = [choice for choice in rest.get("anyOf", [rest]) if choice != {"type": "null"}]
    return notes | {"anyOf": [*choices, {"type": "null"}]}


def config_schema() -> dict[str, Any]:
    _, schema = models_json_schema(
        [(Config, "validation"), (GateItem, "validation")], schema_generator=_Generator
    )
    definitions = schema["$defs"]
    definitions["CircuitSection"]["properties"]["gates"]["anyOf"] = [_GATE_LIST]
    for definition in definitions.values():
        definition["properties"] = {key: _or_null(value) for key, value in definition["properties"].items()}
    _add_gates(definitions["GateItem"])
    root = definitions["Config"]["properties"]
    own = {key: {"$ref": f"#/properties/{key}"} for key in root if key not in WHOLE_STUDY_KEYS}
    step = {"type": ["object", "null"], "properties": own, "additionalProperties": False}
    root["steps"]["anyOf"][0]["additionalProperties"] = step
    return {
        "$schema": _Generator.schema_dialect,
        **definitions.pop("Config"),
        "title": "flowsim config",
        "anyOf": [{"required": ["circuit"]}, {"required": ["extends"]}, {"required": ["steps"]}],
        "$defs": definitions,
    }


def _add_gates(item: dict[str, Any]) -> None:
    """An item's first key is a gate's name, in any letter case."""
    for name, spec in GATE_NAMES.items():
        angles = f" Angles: {', '.join(spec.params)}." if spec.params else ""
        qubits = f"{plural(spec.qubits, 'qubit')}"
        item["properties"][name] = {"description": f"On {qubits}: {spec.doc}.{angles}"}
    for name, kind in ITEM_KINDS.items():
        item["properties"].setdefault(name, {"description": kind.doc})
    item["patternProperties"] = {f"^{case_blind(*GATE_NAMES, *ITEM_KINDS)}$": {}}
    item |= {"additionalProperties": False, "minProperties": 1}
