"""Records to and from JSON, checked against their dataclasses."""

import functools
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

FORMAT = 1
"""The version of the archive's layout and of every document in it."""

Record = TypeVar("Record")


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def to_json(record: object, indent: int | None = None) -> bytes:
    """A dataclass as UTF-8 JSON, without its None fields. Floats keep every bit."""
    return _adapter(type(record)).dump_json(record, exclude_none=True, indent=indent)


def from_json(kind: type[Record], text: str | bytes) -> Record:
    """Raises ValueError with the first fault. Fields that this version does not know are passed over."""
    try:
        record: Record = _adapter(kind).validate_json(text)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        where = ".".join(map(str, fault["loc"]))
        raise ValueError(f"{where}: {fault['msg']}" if where else fault["msg"]) from None
    return record


def json_schema(kind: Any) -> dict[str, Any]:
    """The JSON Schema of a dataclass, described by its docstrings."""
    described = TypeAdapter(kind | None, config=ConfigDict(use_attribute_docstrings=True))
    definitions = described.json_schema()["$defs"]
    root = definitions.pop(kind.__name__)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
