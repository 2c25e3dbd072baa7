import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import tolman


@pytest.mark.slow
def test_kernels_that_cannot_be_loaded_leave_the_plain_path(tmp_path):
    built = shutil.ignore_patterns("__pycache__", *(f"*{x}" for x in EXTENSION_SUFFIXES))
    package = shutil.copytree(Path(tolman.__file__).parent, tmp_path / "tolman", ignore=built)
    (package / f"_native{EXTENSION_SUFFIXES[-1]}").write_text("no library")
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "TOLMAN_KERNELS": ""}
    command = [sys.executable, "-m", "tolman", "--version"]
    printed = subprocess.check_output(command, env=variables, cwd=tmp_path, text=True)
    assert "plain JAX and NumPy, as the kernels cannot be loaded" in " ".join(printed.split())
