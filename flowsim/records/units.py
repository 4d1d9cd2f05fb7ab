"""Sizes as people read them."""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def format_bytes(count: int) -> str:
    """
    >>> format_bytes(3 << 29), format_bytes(16 << 1000)
    ('1.5 GiB', '2^1004 B')
    """
    step = max(count.bit_length() - 1, 0) // 10
    if step >= len(_UNITS):
        return f"2^{count.bit_length() - 1} B"
    return f"{count / (1 << 10 * step):.4g} {_UNITS[step]}"
