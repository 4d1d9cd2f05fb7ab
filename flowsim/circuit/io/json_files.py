"""JSON that users supply."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flowsim.circuit.formula import brief
from flowsim.circuit.io.sources import line_place
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place


def parse_json(text: str, file: str, code: Code) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
            message = f"the key `{brief(twice)}` stands twice in one mapping"
            raise ConfigError.of(Code.DUPLICATE_KEY, message, Place(file), "keep one of them")
        return found

    try:
        return json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        place = line_place(file, error.lineno, text.split("\n")[error.lineno - 1], error.colno, 1)
        message = f"the file is not valid JSON: {error.msg.lower()}"
    except (ValueError, RecursionError):
        place, message = Place(file), "the file's JSON nests too deeply, or holds a huge number"
    raise ConfigError.of(code, message, place, "write it with `json.dump`, not with `print`")


@contextmanager
def shaped_as(what: str, file: str | None, code: Code, help: str) -> Iterator[None]:
    """Whatever goes wrong in taking the data apart is a fault of the file."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        cause = f"it lacks {brief(error, 100)}" if isinstance(error, KeyError) else brief(error, 100)
        raise ConfigError.of(
            code, f"this is not {what}: {cause}", Place(file) if file else None, help
        ) from None
