"""Loads libdwell.so, whose symbols `_native` needs. A process has one, so a copy that is there already is used."""

import ctypes
import importlib.util
import os

try:
    ctypes.CDLL("libdwell.so", os.RTLD_GLOBAL | os.RTLD_NOLOAD)
except OSError:
    _packaged = importlib.util.find_spec("dwell.libdwell")
    if _packaged is None:
        raise ImportError("dwell is not built; run `pip install ./python`, and import it from another folder") from None
    ctypes.CDLL(_packaged.origin, os.RTLD_GLOBAL)
