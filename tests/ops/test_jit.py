import os
import re
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest

from tolman.ops.jit import exact_jit

SCRIPT = """
import jax, numpy
from tolman.ops import jit
jit.CACHE_BYTES = 100_000
jit.use_compile_cache()
jit.jit(lambda x: x + 1)(numpy.ones(3))
"""


def test_the_compile_cache_is_bounded_and_drops_what_was_used_longest_ago(tmp_path):
    (folder := tmp_path / "tolman").mkdir()
    (folder / "unbounded-cache").write_bytes(bytes(200_000))
    for name, time in ("old", 1), ("recent", 2):
        (folder / f"{name}-cache").write_bytes(bytes(60_000))
        (folder / f"{name}-atime").write_bytes(time.to_bytes(8, "little"))
    variables = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"XDG_CACHE_HOME": tmp_path, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT], env=variables, check=True
    )
    assert sorted(x.name[:6] for x in folder.glob("*-cache")) == ["jit__l", "recent"]


@pytest.mark.parametrize(("asked", "used"), [(None, "HIGHEST"), ("bfloat16", "DEFAULT")])
def test_a_gpu_is_asked_for_full_precision_and_the_same_sums_each_time(asked, used, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with mock.patch.object(jax, "jit", wraps=jax.jit) as spy, jax.default_matmul_precision(asked):
        lowered = exact_jit(jax.grad(lambda x: (x @ x).sum())).lower(np.eye(2, dtype=np.float32))
    assert spy.call_args.kwargs["compiler_options"] == {"xla_gpu_deterministic_ops": True}
    assert set(re.findall(r"precision = \[(\w+)", lowered.as_text())) == {used}
    lowered.compile()  # XLA refuses an option that it does not know.


@pytest.mark.slow
@pytest.mark.parametrize(("given", "used"), [(None, "False"), ("true", "True")])
def test_jax_takes_a_gpus_memory_only_as_it_needs_it_unless_the_user_says_so(given, used):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    variables = {key: x for key, x in (os.environ | {name: given}).items() if x is not None}
    script = (
        "import tolman; tolman.PPO; from jaxlib import xla_client;"
        "print(xla_client.generate_pjrt_gpu_plugin_options()['preallocate'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert printed.strip() == used
