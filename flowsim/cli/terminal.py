"""All that the commands print: results to stdout, messages to stderr."""

import codecs
import json
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from flowsim.codes import Code
from flowsim.errors import Diagnostic
from flowsim.records.text import printable

_MOST_OF_A_KIND = 20
_NEVER_CUT = (Code.VERIFY,)


def show(text: str) -> None:
    """Print a result for people."""
    encoding = sys.stdout.encoding or "utf-8"
    if codecs.lookup(encoding).name != "utf-8":
        from flowsim.report.table import ASCII_BARS

        text = text.translate(ASCII_BARS).replace("±", "+-")
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_bytes(chunks: Iterable[bytes]) -> None:
    """Print UTF-8 for programs, whatever the locale."""
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.writelines(chunks)
    else:
        sys.stdout.writelines(codecs.iterdecode(chunks, "utf-8"))
    sys.stdout.flush()


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=2, default=str), flush=True)


def tell(message: str) -> None:
    """A message. A closed stderr is no reason to stop a run."""
    with suppress(OSError):
        print(printable(message), file=sys.stderr, flush=True)


def tell_findings(findings: Iterable[Diagnostic]) -> None:
    """Print findings, but of a kind that a whole sweep shares only the first few."""
    seen: Counter[Code] = Counter()
    for finding in findings:
        seen[finding.code] += 1
        if seen[finding.code] <= _MOST_OF_A_KIND or finding.code in _NEVER_CUT:
            tell(str(finding))
    for code, count in seen.items():
        if count > _MOST_OF_A_KIND and code not in _NEVER_CUT:
            tell(f"... and {count - _MOST_OF_A_KIND:,} more of kind {code.identifier}")
