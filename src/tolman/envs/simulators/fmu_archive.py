"""An FMU's file, unpacked into a temporary folder for as long as something uses it."""

import shutil
import tempfile
import threading
import weakref
import zipfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tolman.envs.simulators.fmu_variables import Variable, Variables
from tolman.runtime.errors import TolmanError, import_extra

LOADING = threading.RLock()
"""Threads share archives, and FMPy changes the working directory while it loads a library."""

_PREFIX, _LOCK, _CONTENT = "tolman-fmu-", "lock", "content"
_SHARED: "weakref.WeakValueDictionary[tuple[Path, int], Archive]" = weakref.WeakValueDictionary()


class Archive:
    """Call `release` once for each time that `unpack` has given it."""

    def __init__(self, path: Path) -> None:
        fmpy, self.name = import_extra("fmpy", "fmu"), path.name
        try:
            self.description = described = fmpy.read_model_description(path, validate=False)
        except Exception as error:  # FMPy raises no narrower kind.
            raise TolmanError(f"{path} is not an FMU that FMPy can read: {error}") from None
        self.version: int = described.fmiMajorVersion
        if self.version == 1 or described.coSimulation is None:
            problem = "follows FMI 1" if self.version == 1 else "has no solver of its own"
            raise TolmanError(
                f"{path} {problem}. Export it again for co-simulation, with FMI 2 or FMI 3."
            )
        platform = fmpy.platform if self.version == 2 else fmpy.platform_tuple
        library = described.coSimulation.modelIdentifier + fmpy.sharedLibraryExtension
        _require_binary(path, platform, library)
        by_name = {
            x.name: Variable.of(x, self.version)
            for x in described.modelVariables
            if x.causality != "independent" or x.name != "time"
        }
        self.variables = Variables(by_name, self.name)
        self.allows_one_instance: bool = described.coSimulation.canBeInstantiatedOnlyOncePerProcess
        self.users = 0

        _remove_leftovers()
        root = Path(tempfile.mkdtemp(prefix=_PREFIX))
        lock = FileLock(root / _LOCK, thread_local=False)
        lock.acquire()
        self.removal = weakref.finalize(self, _remove, root, lock)
        self.folder = root / _CONTENT
        shutil.unpack_archive(path, self.folder, "zip")

    def release(self) -> None:
        with LOADING:
            self.users -= 1
            if not self.users:
                self.removal()


def unpack(path: Path) -> Archive:
    """Environments share one, unless the FMU allows only one instance in a process.

    Each then loads the library from a folder of its own, which gives it its own global variables.
    """
    with LOADING:
        path = path.expanduser().resolve()
        if not path.is_file():
            raise TolmanError(f"There is no file {path}. Give the path of an .fmu file.")
        archive = _SHARED.get(key := (path, path.stat().st_mtime_ns))
        if archive is None or not archive.removal.alive:
            archive = Archive(path)
            if not archive.allows_one_instance:
                _SHARED[key] = archive
        archive.users += 1
    return archive


def _require_binary(path: Path, platform: str, library: str) -> None:
    with zipfile.ZipFile(path) as file:
        names = file.namelist()
    if f"binaries/{platform}/{library}" not in names:
        parts = [name.split("/") for name in names if name.startswith("binaries/")]
        others = sorted({x[1] for x in parts if len(x) > 2 and x[2]} - {platform})
        has = f"It has binaries for {', '.join(others)}. " if others else ""
        cure = "Export it again for this platform."
        if any(name.startswith("sources/") and name.endswith(".c") for name in names):
            cure = f"Compile its sources with: fmpy compile {path}"
        raise TolmanError(f"{path} has no binary for this computer, {platform}. {has}{cure}")


def _remove(root: Path, lock: FileLock) -> None:
    lock.release()
    shutil.rmtree(root, ignore_errors=True)


def _remove_leftovers() -> None:
    """Those of processes that were killed. A folder is locked before it gets its content."""
    for content in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CONTENT}"):
        if not (root := content.parent).is_symlink():
            with suppress(OSError):  # It is in use, or it is another user's.
                lock = FileLock(root / _LOCK)
                lock.acquire(blocking=False)
                _remove(root, lock)
