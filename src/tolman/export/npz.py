"""A policy file, alone or in a bundle with the source that runs it. Both need only NumPy."""

import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import replacing
from tolman.runtime.io.kinds import POLICY, require_replaceable
from tolman.runtime.io.policy_file import load_policy, save_policy
from tolman.runtime.policy_map import Policies

_PACKAGE = Path(__file__).parents[1]
_INIT = '''"""The part of Tolman {version} that runs a policy."""

from tolman.loading import load
from tolman.runtime.errors import TolmanError

__all__ = ["TolmanError", "load"]
__version__ = "{version}"
'''
_README = """# A Tolman policy

It needs Python 3.11 and NumPy 2.2, or newer. Work in this folder, or put it on `PYTHONPATH`.

```python
import tolman

actor = tolman.load("policy.npz")
actor.reset()  # at the start of each episode
action = actor.act(obs)  # also mask=
```
"""


def write_npz(policies: Policies, path: Path, origin: dict[str, Any]) -> None:
    """Write a policy file, only if it can be loaded again."""
    require_replaceable(path, POLICY)
    with replacing(path) as file, tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "policy.npz")
        save_policy(policies, trial, origin)
        load_policy(trial)
        file.write(trial.read_bytes())


def write_bundle(policies: Policies, folder: Path, origin: dict[str, Any]) -> None:
    if any(x.network.torso is not None for x in policies.each_policy()):
        raise TolmanError("A bundle cannot hold a custom torso's code. Export to .onnx instead.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TolmanError(f"{folder} already exists. Give a new folder for the bundle.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", folder.parent) as scratch:
            whole = Path(scratch, "bundle")
            _fill(whole)
            write_npz(policies, whole / "policy.npz", origin)
            if folder.exists():
                folder.rmdir()
            whole.rename(folder)
    except OSError as error:
        raise TolmanError(f"Cannot write {folder}: {error.strerror}.") from None


def _fill(folder: Path) -> None:
    package, ours = folder / "tolman", metadata.distribution("tolman")
    cached = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_PACKAGE / "runtime", package / "runtime", ignore=cached)
    shutil.copyfile(_PACKAGE / "loading.py", package / "loading.py")
    (package / "__init__.py").write_text(_INIT.format(version=ours.version), "utf-8")
    (package / "LICENSE").write_text(ours.read_text("licenses/LICENSE") or "MIT\n", "utf-8")
    (folder / "README.md").write_text(_README, "utf-8")
