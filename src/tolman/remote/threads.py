"""How many threads a process may use, and how much of a GPU.

The benchmarks import this, so it imports nothing large: Linux counts a parent's memory in the peak
of each child that it starts.
"""

import os

THREAD_VARIABLES = ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Without this, the first worker that uses JAX takes three quarters of a GPU's memory."""


def thread_variables(threads: int) -> dict[str, str]:
    """What holds XLA and NumPy to so many threads, unless the user has said otherwise."""
    return {name: os.environ.get(name, str(threads)) for name in THREAD_VARIABLES}


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
