"""Bitstrings as a config writes them."""

from flowsim.circuit.formula import brief
from flowsim.codes import Code
from flowsim.config.document import At
from flowsim.config.scope import Scope
from flowsim.errors import ConfigError
from flowsim.records.text import plural


def check_bitstring(scope: Scope, text: str, at: At, width: int, noun: str, *, key: bool = False) -> None:
    if text.strip("01") or not text:
        message = f"`{brief(text)}` is not a bitstring"
        raise scope.error(Code.BITSTRING, message, at, 'write only 0 and 1, as in "0110"', key=key)
    if len(text) != width:
        message = f"`{brief(text)}` has {plural(len(text), 'bit')}, but the output covers {width}"
        raise scope.error(Code.BITSTRING, message, at, f"write one for each of its {noun}", key=key)


def read_bitstrings(scope: Scope, raw: list[str] | str, at: At, width: int, noun: str) -> tuple[str, ...]:
    """Each one once, with its first bit on the left."""
    texts = raw if isinstance(raw, list) else [raw]
    if not texts:
        raise scope.error(Code.BITSTRING, "no bitstring is listed", at, "list at least one")
    errors = scope.findings.errors
    for index, text in enumerate(texts):
        with scope.collecting(at):
            check_bitstring(scope, text, (*at, index) if isinstance(raw, list) else at, width, noun)
    if scope.findings.errors > errors:
        raise ConfigError
    step = -1 if scope.zero_right() else 1
    return tuple(dict.fromkeys(text[::step] for text in texts))
