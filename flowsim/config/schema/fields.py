"""The kinds of value that the models are made of, each with its check and its JSON Schema."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from flowsim.config.yaml.data import described
from flowsim.errors import did_you_mean

MAPPING, LIST, SCALAR = "\0mapping", "\0list", "\0scalar"
"""Tags of a union's members. They show in pydantic's error paths, where no key can look like them."""


@dataclass(frozen=True)
class Stray:
    """Stands for the value of an unknown key, so that the error about it knows the keys that exist."""

    known: tuple[str, ...]


class Section(BaseModel):
    """A mapping with fixed keys. A key whose value is null counts as absent."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    @classmethod
    def known_keys(cls) -> tuple[str, ...]:
        return tuple(field.alias or name for name, field in cls.model_fields.items())

    @model_validator(mode="before")
    @classmethod
    def _mark_strays(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = cls.known_keys()
        marked = {key: value if key in known else Stray(known) for key, value in data.items()}
        return {key: value for key, value in marked.items() if value is not None}


def key(description: str, default: Any = None, alias: str | None = None) -> Any:
    return Field(default, description=description, alias=alias)


def required(description: str, alias: str | None = None) -> Any:
    return Field(description=description, alias=alias)


def wrong_value(wanted: str, value: Any, help: str = "") -> PydanticCustomError:
    context = {"cause": f"takes {wanted}, not {described(value)}", "help": help}
    return PydanticCustomError("flowsim", "{cause}", context)


def case_blind(*words: str) -> str:
    """A JSON Schema pattern for these words in any letter case."""
    either = (re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", word) for word in words)
    return f"(?:{'|'.join(either)})"


def word_schema(*words: str) -> dict[str, Any]:
    return {"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": f"^{case_blind(*words)}$"}]}


def fixed_word(*words: str, aliases: Mapping[str, str] | None = None) -> Callable[[Any], str]:
    """The check for one of these words in any letter case. It gives the word's own spelling."""
    meanings = {word: word for word in words} | dict(aliases or {})

    def check(value: Any) -> str:
        typed = str(value).lower() if isinstance(value, str | int) else ""
        if typed not in meanings:
            choices = f"{', '.join(f'`{word}`' for word in words[:-1])} or `{words[-1]}`".removeprefix(" or ")
            raise wrong_value(choices, value, did_you_mean(typed[:100], meanings))
        return meanings[typed]

    return check


@dataclass(frozen=True)
class Words:
    """Annotates a text field that holds one of some fixed words."""

    words: tuple[str, ...]
    aliases: tuple[tuple[str, str], ...] = ()

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        check = fixed_word(*self.words, aliases=dict(self.aliases))
        return BeforeValidator(check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return word_schema(*self.words, *dict(self.aliases))


def _number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise wrong_value("a number or an expression", value)
    return value


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise wrong_value("text", value, "put text that holds brackets, braces or `: ` in quotes")
    return str(value)


def _device(value: Any) -> str:
    match = re.fullmatch(r"auto|cpu|gpu|gpu:(0|[1-9][0-9]{0,3})", str(value).lower())
    if not match:
        help = did_you_mean(str(value)[:100].lower(), ("auto", "cpu", "gpu")) or "`gpu` covers CUDA and ROCm"
        raise wrong_value("`auto`, `cpu`, `gpu` or `gpu:N`", value, help)
    return match[0]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def shape_of(value: Any) -> str:
    return MAPPING if isinstance(value, dict) else LIST if isinstance(value, list) else SCALAR


def _list_or_not(value: Any) -> str:
    return LIST if isinstance(value, list) else SCALAR


def _mapping_or_not(value: Any) -> str:
    return MAPPING if isinstance(value, dict) else SCALAR


BY_SHAPE = Discriminator(shape_of)
BY_LIST = Discriminator(_list_or_not)
BY_MAPPING = Discriminator(_mapping_or_not)
AS_MAPPING, AS_LIST, AS_SCALAR = Tag(MAPPING), Tag(LIST), Tag(SCALAR)

_SCALAR_SCHEMA = WithJsonSchema({"type": ["number", "string"]})
_DEVICE_PATTERN = f"^{case_blind('auto', 'cpu', 'gpu(:[0-9]+)?')}$"

Number: TypeAlias = Annotated[float | str, PlainValidator(_number), _SCALAR_SCHEMA]
"""A number, or an expression that is worked out for each point."""
Text: TypeAlias = Annotated[str, PlainValidator(_text), _SCALAR_SCHEMA]
FlagOrText: TypeAlias = Annotated[
    bool | str,
    PlainValidator(lambda value: value if isinstance(value, bool) else _text(value)),
    WithJsonSchema({"type": ["boolean", "string"]}),
]
Device: TypeAlias = Annotated[
    str,
    PlainValidator(_device),
    WithJsonSchema(
        {"anyOf": [{"enum": ["auto", "cpu", "gpu"]}, {"type": "string", "pattern": _DEVICE_PATTERN}]}
    ),
]
Numbers: TypeAlias = Annotated[Annotated[list[Number], AS_LIST] | Annotated[Number, AS_SCALAR], BY_LIST]
OneOrMoreTexts: TypeAlias = Annotated[
    list[Text],
    BeforeValidator(_listed),
    WithJsonSchema({"type": ["array", "number", "string"], "items": {"type": ["number", "string"]}}),
]
