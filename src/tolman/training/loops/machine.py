"""The machine that a run is on: how it compiles, and the facts that results depend on."""

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from tolman.remote.threads import cores

_WORTH_KEEPING = 0.3  # Seconds of compiling. JAX's own second would leave out most agents.


def use_compile_cache() -> None:
    """Keep compiled code between runs, unless the user has told JAX where to. It is code that will
    be run, so its folder is the user's alone. Without a home to write in, runs just compile."""
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with suppress(OSError, RuntimeError):
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tolman")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))


def compiled(
    function: Callable[..., Any], donate: tuple[int, ...] = (), **placing: Any
) -> Callable[..., Any]:
    """`jax.jit`. On a CPU, LLVM's higher levels add a fifth to compile time and gain nothing: the
    matrix products come from libraries."""
    level = 0 if jax.config.values["jax_disable_most_optimizations"] else 1
    options = {"xla_backend_optimization_level": level} if jax.default_backend() == "cpu" else None
    jitted = jax.jit(function, donate_argnums=donate, compiler_options=options, **placing)
    is_new = True

    def call(*arguments: Any) -> Any:
        nonlocal is_new
        result = jitted(*arguments)
        if is_new:
            is_new = False
            _release_memory()
        return result

    return call


def _release_memory() -> None:
    """Hand back the hundred megabytes that a compilation leaves free, which glibc would keep."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def settled_heap() -> Iterator[None]:
    """Spare the garbage collector its rounds of the many objects that JAX has made for good."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def machine_facts() -> dict[str, Any]:
    """Runs repeat bit for bit only where these are the same."""
    return {
        **{name: metadata.version(name) for name in ("tolman", "jax", "numpy", "gymnasium")},
        "device": jax.default_backend(),
        "threads": int(os.environ.get("PJRT_NPROC") or cores()),
    }
