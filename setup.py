"""The compiled part of the build. Where it fails, Tolman is installed without it."""

import os
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

# Only XLA's header is used, so jaxlib is never imported.
XLA_HEADERS = Path(find_spec("jaxlib").origin).with_name("include")
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]

native = Extension(
    "tolman._native",
    sources=sorted(x.as_posix() for x in Path("native").glob("*.cc")),
    depends=sorted(x.as_posix() for x in Path("native").iterdir()),
    include_dirs=[str(XLA_HEADERS)],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=FLAGS,
    py_limited_api=True,
    optional="CIBUILDWHEEL" not in os.environ,
)
setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp311"}})
