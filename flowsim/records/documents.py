"""Records to and from JSON, checked against their dataclasses."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

FORMAT = 1
"""The version of the archive's layout and of every document in it."""

Record = TypeVar("Record")


_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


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


def document_lines(empty: bytes, points: Iterable[bytes], last: bytes = b"") -> Iterator[bytes]:
    """A document that ends in an empty list, with that list filled: a point on each line.

    `last` is the JSON of further keys, which go on the closing line.

    >>> print(b"".join(document_lines(b'{"points":[]}', [b"1", b"2"])).decode(), end="")
    {"points":[
    1,
    2
    ]}
    """
    yield empty.removesuffix(b"]}")
    for position, point in enumerate(points):
        yield b",\n" if position else b"\n"
        yield point
    yield b"\n]%b}\n" % (last and b"," + last[1:-1])


def json_schema(kind: Any) -> dict[str, Any]:
    """The JSON Schema of what `to_json` writes for a dataclass, described by its docstrings."""
    described = TypeAdapter(kind | None, config=ConfigDict(use_attribute_docstrings=True))
    definitions = described.json_schema()["$defs"]
    for definition in definitions.values():
        fields = definition["properties"]
        definition["required"] = [name for name in fields if fields[name].get("default", True) is not None]
    root = definitions.pop(kind.__name__)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
