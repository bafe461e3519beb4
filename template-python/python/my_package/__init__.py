"""A class for each service and each of its types. `__init__.pyi` lists them."""

import importlib.util

import dwell

globals().update(dwell.classes(importlib.util.find_spec(f"{__name__}.libservices").origin))
