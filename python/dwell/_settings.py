"""Turning keywords into the settings of dwell.h."""

import math

TIMEOUT, LEASE, PARK_AFTER, SPARE_ON_CHIP, WORKERS, STACK_SIZE, EXCLUSIVE, PROFILE, SPIN, SHARE, RESTORE = range(1, 12)
_MOST = 2**64 - 1
_LONGEST_HOLD = 0.02
"""Signals are looked for this often, and only once the GIL has gone."""


def count(name: str, value: float, scale: int = 1) -> int:
    if not isinstance(value, int | float):
        raise TypeError(f"`{name}` must be a number, not {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"`{name}` must be 0 or more, not {value}")
    return math.ceil(min(value * scale, _MOST))


def for_waiting(timeout: float, hold_gil: float, spin: bool) -> list[tuple[int, int]]:
    """Those that an attached process has too. `hold_gil` is Python's own, and is only checked."""
    if count("hold_gil", hold_gil, 10**6) > _LONGEST_HOLD * 10**6:
        raise ValueError(f"`hold_gil` must be {_LONGEST_HOLD} at most, not {hold_gil}")
    return [(TIMEOUT, count("timeout", timeout, 10**6)), (SPIN, bool(spin))]
