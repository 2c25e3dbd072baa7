"""The compiled part of the build. Where it fails, Tolman is installed without it."""

import os
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

# Only XLA's header is used, so jaxlib is never imported.
XLA_HEADERS = Path(find_spec("jaxlib").origin).with_name("include")
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]

# A free-threaded Python has no stable interface, so it gets a module of its own.
IS_STABLE = not sysconfig.get_config_var("Py_GIL_DISABLED")

native = Extension(
    "tolman._native",
    sources=sorted(x.as_posix() for x in Path("native").glob("*.cc")),
    depends=sorted(x.as_posix() for x in Path("native").iterdir()),
    include_dirs=[str(XLA_HEADERS)],
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_STABLE else [],
    extra_compile_args=FLAGS,
    py_limited_api=IS_STABLE,
    optional="CIBUILDWHEEL" not in os.environ,
)
options = {"bdist_wheel": {"py_limited_api": "cp311"}} if IS_STABLE else {}
setup(ext_modules=[native], options=options)
