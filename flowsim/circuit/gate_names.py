"""Advice on a gate's name that flowsim does not know.

Names that look alike are often different gates, as `si` and `s` are, so likeness alone proposes none.
"""

import re
from collections.abc import Iterable

from flowsim.circuit.gates import GATE_NAMES
from flowsim.errors import did_you_mean

_ELSEWHERE = {
    "h": "hadamard",
    "x": "paulix not",
    "y": "pauliy",
    "z": "pauliz",
    "id": "identity iden id1",
    "s": "sqrtz",
    "sdg": "si sdag sqrtzdag",
    "tdg": "ti tdag",
    "sx": "sqrtx x12",
    "sxdg": "vi sqrtxdag",
    "p": "phaseshift",
    "cp": "cphaseshift controlledphaseshift",
    "cx": "zcx",
    "cy": "zcy",
    "cz": "zcz",
    "ccx": "ccnot",
    "r": "prx u1q",
    "rxx": "isingxx",
    "ryy": "isingyy",
    "rzz": "isingzz",
    "fsim": "fs",
    "single_excitation": "singleexcitation",
    "double_excitation": "doubleexcitation",
    "global_phase": "gphase",
}
"""What other tools call the very same matrix, in lower case and without underscores."""
_SAME = {theirs: ours for ours, names in _ELSEWHERE.items() for theirs in names.split()}


def _is_slip(typed: str, name: str) -> bool:
    """A letter doubled, or inner ones swapped or one dropped. A further Pauli or control is no slip."""
    if re.sub(r"([abd-hj-w])\1", r"\1", typed) == name:
        return True
    dropped = (name[:at] + name[at + 1 :] for at in range(1, len(name) - 1))
    return len(name) > 3 and typed[:1] == name[0] and (sorted(typed) == sorted(name) or typed in dropped)


def gate_help(typed: str, known: Iterable[str]) -> str:
    """Help, or "". A built-in gate is proposed only for another of its names, or for a slip.

    >>> gate_help("si", GATE_NAMES), gate_help("cnto", GATE_NAMES), gate_help("siswap", GATE_NAMES)
    ('did you mean `sdg`?', 'did you mean `cnot`?', '')
    """
    name, names = typed[:100].lower(), list(known)
    plain = name.replace("_", "")
    built_in = [one for one in names if one.lower() in GATE_NAMES]
    if meant := _SAME.get(plain) or next((one for one in built_in if _is_slip(name, one)), None):
        return f"did you mean `{meant}`?"
    return did_you_mean(name, {*names} - {*built_in})
