"""Makes one wheel serve every Python from 3.11 on. A free-threaded Python has no stable ABI, and builds its own."""

import sysconfig

from setuptools import setup

setup(options={} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"bdist_wheel": {"py_limited_api": "cp311"}})
