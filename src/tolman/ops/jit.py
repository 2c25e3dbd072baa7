"""Compiling with XLA, and keeping the compiled code between runs."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from tolman.ops.memory import SMALLER, free_device_memory, gigabytes
from tolman.runtime.errors import TolmanError

CACHE_BYTES = 512 * 2**20
"""Past this size, JAX drops the programs that were used longest ago."""

_LEAST_SECONDS_TO_CACHE = 0.3  # JAX's own default, a second, would leave out most agents.
_DETERMINISTIC = "xla_gpu_deterministic_ops"


def use_compile_cache() -> None:
    """Keep compiled code between runs, in `~/.cache/tolman` unless JAX has been given a folder.

    The cache holds code that will be run, so only its owner may read or write it. If there is no
    home folder to write in, every run compiles.
    """
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS_TO_CACHE)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with suppress(OSError, RuntimeError):
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tolman")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            if jax.config.values["jax_compilation_cache_max_size"] < 0:
                jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            _delete_untimed_entries(folder)


def _delete_untimed_entries(folder: Path) -> None:
    """A bounded cache keeps the time of each entry's last use, and cannot be written while one has
    none. Such an entry is from an unbounded cache, or from a process that was killed writing it."""
    timed = {x.name.removesuffix("-atime") for x in folder.glob("*-atime")}
    for entry in folder.glob("*-cache"):
        if entry.name.removesuffix("-cache") not in timed:
            entry.unlink(missing_ok=True)


def jit(
    function: Callable[..., Any], donate: tuple[int, ...] = (), **shardings: Any
) -> Callable[..., Any]:
    """`jax.jit`, with a low level of LLVM optimisation on a CPU.

    The higher levels add a fifth to the compile time and gain nothing, because the matrix products
    come from libraries.
    """
    if jax.default_backend() == "cpu":
        level = 0 if jax.config.values["jax_disable_most_optimizations"] else 1
        options = {"xla_backend_optimization_level": level}
        jitted = jax.jit(function, donate_argnums=donate, compiler_options=options, **shardings)
    else:
        jitted = exact_jit(function, donate_argnums=donate, **shardings)
    is_first_call = True

    def call(*arguments: Any) -> Any:
        nonlocal is_first_call
        if is_first_call:
            program = jitted.lower(*arguments).compile()  # The call below finds it in JAX's cache.
            _release_freed_memory()
            _require_room(program)
            is_first_call = False
        return jitted(*arguments)

    return call


def exact_jit(function: Callable[..., Any], **settings: Any) -> Any:
    """`jax.jit`, which on an accelerator computes in full `float32` and repeats its results.

    By default a GPU multiplies matrices with three digits, and adds in whatever order its threads
    finish. A policy must act there as it does under NumPy. What the user has asked of JAX is kept.
    """
    if jax.default_backend() == "cpu":
        return jax.jit(function, **settings)

    def precise(*arguments: Any) -> Any:
        precision = jax.config.values["jax_default_matmul_precision"] or "highest"
        with jax.default_matmul_precision(precision):
            return function(*arguments)

    if jax.default_backend() == "gpu" and _DETERMINISTIC not in os.environ.get("XLA_FLAGS", ""):
        settings["compiler_options"] = {_DETERMINISTIC: True}
    return jax.jit(precise, **settings)


def _require_room(program: jax.stages.Compiled) -> None:
    """Refuse a program whose results and scratch space do not fit on the device."""
    if (sizes := program.memory_analysis()) is None:
        return
    needed = sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    if needed > (free := free_device_memory()):
        raise TolmanError(
            f"One iteration needs {gigabytes(needed)} of memory, and {gigabytes(free)} is free. "
            f"{SMALLER}"
        )


def _release_freed_memory() -> None:
    """Hand back the hundred megabytes that a compilation leaves free, which glibc would keep."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
