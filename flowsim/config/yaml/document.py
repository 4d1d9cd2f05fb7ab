"""YAML read as people mean it, into plain data, with the place of every value kept beside it."""

import re
from array import array
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import yaml

from flowsim.circuit.formula import NUMBER, brief
from flowsim.circuit.io.sources import MAX_FINDINGS, line_place
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic, Place

MAX_YAML_DEPTH = 100
MAX_YAML_MARKS = 10_000_000
"""Lines, commas and colons, which are counted before the slow parsing. A gate takes two to five."""
MAX_ALIASED_VALUES = 5_000_000
"""What aliases may add to a file. Every 16 characters of a text count as one more value."""

At: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

TEXT_KEYS = frozenset({"name", "description", "license", "snapshot", "at", "output"})
"""Keys whose value stays as it was typed, even if it looks like a number."""
INTEGER_DIGITS = 18
"""Longer runs of digits stay text: they are bitstrings, or are read as expressions."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_WORDS: dict[str, Any] = {
    **dict.fromkeys(_NULLS),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(rf"[-+]?(?:([0-9_]+)|{NUMBER}|(\.(?i:inf|nan)))")
_INTEGER = re.compile(r"0|[1-9][0-9]*(_[0-9]+)*")
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "seq", "map")}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_MERGE = "<<"
_TO_LINE_END = 1 << 30


def scalar(text: str) -> Any:
    """The meaning of text without quotes.

    >>> [scalar(text) for text in ("1e6", "12", "0011", "no", "12:30", "true")]
    [1000000.0, 12, '0011', 'no', '12:30', True]
    """
    match = _NUMBER.fullmatch(text)
    if not match:
        return _WORDS.get(text, text)
    if match[1]:
        return int(text) if len(match[1]) <= INTEGER_DIGITS and _INTEGER.fullmatch(match[1]) else text
    return float(text.replace(".", "") if match[2] else text)


def _too_deep(place: Place) -> ConfigError:
    message = f"lists and mappings are nested past the limit of {MAX_YAML_DEPTH} levels"
    return ConfigError.of(Code.LIMIT, message, place, "check for brackets that are never closed")


def _only(events: Iterator[Any], keys: Container[str]) -> Iterator[Any]:
    depth, key, is_key = 0, "", True
    for event in events:
        opens, closes = (
            isinstance(event, yaml.CollectionStartEvent),
            isinstance(event, yaml.CollectionEndEvent),
        )
        if depth == 1 and isinstance(event, yaml.NodeEvent):
            key, is_key = getattr(event, "value", "") if is_key else key, not is_key
        if key in keys or depth + opens < 2:
            yield event
        elif depth == 1:
            yield yaml.ScalarEvent(None, None, (True, False), "", event.start_mark, event.start_mark)
        depth += opens - closes


@dataclass(slots=True)
class _Open:
    """A list or mapping that is being read."""

    value: Any
    node: int
    anchor: str | None
    weight_before: int
    key: str | None = None
    key_nodes: dict[str, int] = field(default_factory=dict)


class Document:
    """One YAML text. Its nodes are numbered in written order, keys included.

    With `only`, the values of all other top-level keys are passed over, and read as null.
    """

    def __init__(self, text: str, file: str, only: Container[str] | None = None) -> None:
        self.file = file
        self.data: Any = None
        self.findings: list[Diagnostic] = []
        """Errors after which the reading went on: duplicate keys."""
        self._text = text
        self._spans = array("l")  # For each node: line, column, width, and the node after all its children.
        self._keys: list[str | None] = []
        self._aliases: dict[int, int] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._children: dict[int, dict[str | int, int]] = {}
        self._weight = self._aliased_weight = 0
        if sum(map(text.count, "\n,:")) > MAX_YAML_MARKS:
            message = f"the file passes the limit of {MAX_YAML_MARKS:,} lines, commas and colons"
            raise ConfigError.of(Code.LIMIT, message, Place(file), "use `repeat`, or an OpenQASM file")
        try:
            events = iter(_LOADER(text).get_event, None)
            self._read(events if only is None else _only(events, only))
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except (yaml.reader.ReaderError, UnicodeError):
            raise self._character_error() from None

    def place(self, at: At, *, key: bool = False) -> Place:
        """Where the value stands, or its key if asked or if the value takes several lines."""
        node, has_key = 0, False
        for step in at:
            child = self._children_of(node).get(step)
            if child is None:
                break
            node, has_key = child, isinstance(step, str)
        if not self._keys:
            return Place(self.file, 1, 1)
        return self._place(node - (has_key and (key or self._spans[4 * node + 2] in (0, _TO_LINE_END))))

    @cached_property
    def _lines(self) -> list[str]:
        return re.split("[\n\x85\u2028\u2029]", self._text)

    def _place(self, node: int) -> Place:
        line, column, width, _ = self._spans[4 * node : 4 * node + 4]
        return self._place_at(line, column, width)

    def _place_at(self, line: int, column: int, width: int = 1) -> Place:
        line = min(line, len(self._lines) - 1)
        return line_place(self.file, line + 1, self._lines[line], column + 1, width)

    def _children_of(self, node: int) -> dict[str | int, int]:
        node = self._aliases.get(node, node)
        if node not in self._children and self._keys:
            children = self._children[node] = {}
            child = node + 1
            while child < self._spans[4 * node + 3]:
                key = self._keys[child]
                child += key is not None
                children[len(children) if key is None else key] = child
                child = self._spans[4 * child + 3]
            if _MERGE in children:
                self._children[node] = self._children_of(children[_MERGE]) | children
        return self._children.get(node, {})

    def _error(self, code: Code, message: str, help: str) -> ConfigError:
        """An error at the node read last."""
        return ConfigError.of(code, message, self._place(len(self._keys) - 1), help)

    def _read(self, events: Iterator[Any]) -> None:
        top = _Open([], -1, None, 0)
        stack: list[_Open] = []
        for event in events:
            kind = type(event)
            if kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                value = self._close(top, event.end_mark)
                top = stack.pop()
            elif not isinstance(event, yaml.NodeEvent) or not self._note(event, top):
                continue
            elif kind is yaml.ScalarEvent:
                value = self._scalar(event, top.key)
            elif kind is yaml.AliasEvent:
                value = self._alias(event.anchor or "")
            else:
                stack.append(top)
                top = self._open(event, len(stack))
                continue
            if top.key is None:
                top.value.append(value)
            else:
                top.value[top.key], top.key = value, None
        self.data = self._only_document(top.value)

    def _note(self, event: Any, parent: _Open) -> bool:
        """Give the event a node. False if it is a key, which needs nothing more."""
        start, end, node = event.start_mark, event.end_mark, len(self._keys)
        width = end.column - start.column if end.line == start.line else _TO_LINE_END
        self._spans.extend((start.line, start.column, width, node + 1))
        self._keys.append(None)
        self._weight += 1
        if parent.key is not None or type(parent.value) is list:
            return True
        if type(event) is not yaml.ScalarEvent:
            raise self._error(
                Code.YAML, "a key must be plain text", "put the key in quotes, or check the braces"
            )
        key = parent.key = self._keys[node] = event.value
        self._weight += len(key) >> 4
        first = parent.key_nodes.setdefault(key, node)
        if first != node and len(self.findings) < MAX_FINDINGS:
            message = f"the key `{brief(key)}` stands twice; it is also on line {self._spans[4 * first] + 1}"
            help = "keep one of them; in a list of gates, start each gate with its own `- `"
            self.findings += self._error(Code.DUPLICATE_KEY, message, help).diagnostics
        return False

    def _scalar(self, event: Any, key: str | None) -> Any:
        value = text = event.value
        is_text = self._is_text(event.tag) if event.tag else event.style
        if not is_text and (key not in TEXT_KEYS or text in _NULLS):
            value = scalar(text)
        self._weight += len(text) >> 4
        if event.anchor:
            self._anchors[event.anchor] = (value, len(self._keys) - 1, 1 + (len(text) >> 4))
        return value

    def _is_text(self, tag: str) -> bool:
        if tag not in _TEXT_TAGS and tag not in _PLAIN_TAGS:
            raise self._error(Code.YAML, f"the tag `{brief(tag)}` is not supported", "write plain values")
        return tag in _TEXT_TAGS

    def _alias(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            message = f"no finished value before this one has the anchor `&{brief(anchor)}`"
            raise self._error(Code.YAML, message, "define the anchor first, or quote text that starts with *")
        value, node, weight = self._anchors[anchor]
        self._aliases[len(self._keys) - 1] = node
        self._weight += weight
        self._aliased_weight += weight
        if self._aliased_weight > MAX_ALIASED_VALUES:
            message = f"the aliases expand past the limit of {MAX_ALIASED_VALUES:,} values"
            raise self._error(Code.LIMIT, message, "repeat gates with `repeat`")
        return value

    def _open(self, event: Any, depth: int) -> _Open:
        if depth > MAX_YAML_DEPTH:
            raise _too_deep(self._place(len(self._keys) - 1))
        if event.tag:
            self._is_text(event.tag)
        value: Any = {} if type(event) is yaml.MappingStartEvent else []
        return _Open(value, len(self._keys) - 1, event.anchor, self._weight)

    def _close(self, container: _Open, end: Any) -> Any:
        value, spans, offset = container.value, self._spans, 4 * container.node
        spans[offset + 2] = end.column - spans[offset + 1] if end.line == spans[offset] else _TO_LINE_END
        spans[offset + 3] = len(self._keys)
        if _MERGE in container.key_nodes:
            value = self._merged(value, container.key_nodes[_MERGE])
        if container.anchor:
            self._anchors[container.anchor] = (
                value,
                container.node,
                self._weight - container.weight_before + 1,
            )
        return value

    def _merged(self, mapping: dict[str, Any], node: int) -> dict[str, Any]:
        bases = mapping.pop(_MERGE)
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise ConfigError.of(
                    Code.YAML, "`<<` takes a mapping", self._place(node), "write `<<: *anchor`"
                )
            mapping = base | mapping
        return mapping

    def _only_document(self, documents: list[Any]) -> Any:
        if any(document is not None for document in documents[1:]):
            message = "the file holds more than one YAML document"
            raise ConfigError.of(
                Code.YAML, message, self._place(self._spans[3]), "remove the `---` before this"
            )
        return documents[0] if documents else None

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        mark, opened = error.problem_mark, error.context_mark
        place = self._place_at(mark.line, mark.column) if mark else Place(self.file)
        line, before = place.source_line, place.source_line[: place.column]
        message, help = f"this is not valid YAML: {error.problem}", "check the indentation, colons and quotes"
        if "nesting" in str(error.problem):  # libyaml looks ahead, and may reach its own limit first.
            return _too_deep(place)
        if "\t" in line[: len(line) - len(line.lstrip("- \t"))]:
            message, help = "the line is indented with a tab, which YAML forbids", "indent with spaces"
        elif mark and "\xa0" in "".join(self._lines[max(mark.line - 1, 0) : mark.line + 1]):
            help = "this line or the one before has a no-break space: retype it as a plain one"
        elif re.search(r"[\w)] *\[$", before):
            message = "inside braces or brackets, YAML allows `[` in a value only if the value is in quotes"
            help = 'write theta(3), or "theta[3]" with the quotes'
        elif opened and ("flow" in str(error.context) or "quoted" in str(error.context)):
            help = f"check the commas, and that what opens at {opened.line + 1}:{opened.column + 1} is closed"
        elif opened and "simple key" in str(error.context):
            place, help = self._place_at(opened.line, opened.column), "write `key: value`, with the space"
        elif "mapping values" in str(error.problem):
            help = "check the indentation; put text that holds `: ` in quotes, and keys on one line in braces"
        return ConfigError.of(Code.YAML, message, place, help)

    def _character_error(self) -> ConfigError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(self._text)
        place = Place(self.file, self._text.count("\n", 0, found.start() if found else 0) + 1)
        return ConfigError.of(
            Code.YAML, "the line holds a control character", place, "save the file as UTF-8 text"
        )
