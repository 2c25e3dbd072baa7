"""One running copy of an FMU, behind the same few calls for FMI 2 and FMI 3."""

import ctypes
import itertools
import math
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import chdir, suppress
from functools import cache
from pathlib import Path

import numpy as np
from fmpy import calloc, fmi2, fmi3, free
from fmpy.fmi1 import FMICallException, printLogMessage

from tolman.envs.simulators.fmu_archive import LOADING, Archive
from tolman.envs.simulators.fmu_variables import Variable
from tolman.runtime.errors import TolmanError

_WARNING, _DISCARD, _FATAL = 1, 2, 4
_ERROR_CATEGORIES = ("logStatusDiscard", "logStatusError", "logStatusFatal")
_NUMBERS = itertools.count()
_LOGS: "weakref.WeakValueDictionary[bytes, deque[bytes]]" = weakref.WeakValueDictionary()


class Instance:
    """Its calls raise `Failure`, which `explain` puts into words."""

    Failure = FMICallException

    def __init__(self, archive: Archive) -> None:
        self._archive, self._is_fmi2 = archive, archive.version == 2
        self._name = f"tolman{next(_NUMBERS)}"
        self._log = _LOGS[self._name.encode()] = deque[bytes](maxlen=5)
        self._is_lost = False
        self._load()

    def start(self, values: Mapping[Variable, np.ndarray], time: float, stop_time: float) -> None:
        """Each episode gets a new instance, because FMI's own reset often leaves state behind."""
        self._free_instance()
        if self._archive.allows_one_instance:  # Its global variables must begin anew too.
            self._fmu.freeLibrary()
            self._load()
        self._instantiate()
        self._ask_for_errors()
        experiment = self._archive.description.defaultExperiment
        tolerance = float(experiment.tolerance) if experiment and experiment.tolerance else None
        self.write({x: value for x, value in values.items() if not x.is_input})
        if self._is_fmi2:
            self._fmu.setupExperiment(tolerance, time, stop_time)
            self._fmu.enterInitializationMode()
        else:
            self._fmu.enterInitializationMode(tolerance, time, stop_time)
        self.write({x: value for x, value in values.items() if x.is_input})
        self._fmu.exitInitializationMode()

    def read(self, variable: Variable) -> np.ndarray:
        getter, references = getattr(self._fmu, f"get{variable.type}"), [variable.reference]
        if not variable.shape:
            return np.array(getter(references)[0], float)
        numbers = getter(references, math.prod(variable.shape))
        return np.array(numbers, float).reshape(variable.shape)

    def write(self, values: Mapping[Variable, np.ndarray]) -> None:
        for variable, value in values.items():
            entries = value.ravel().tolist()
            if variable.is_number and variable.is_whole:
                entries = list(map(round, entries))
            getattr(self._fmu, f"set{variable.type}")([variable.reference], entries)

    def advance(self, time: float, step: float) -> bool:
        """Simulate one step, and say whether the model has ended the simulation."""
        self._log.clear()
        if not self._is_fmi2:
            return self._fmu.doStep(time, step)[1]
        try:
            self._fmu.doStep(time, step)
        except FMICallException as error:
            with suppress(FMICallException):  # It need not know how to answer.
                if error.status == _DISCARD and self._fmu.getBooleanStatus(fmi2.fmi2Terminated):
                    return True
            raise
        return False

    def explain(self, error: Exception) -> str:
        self._is_lost |= getattr(error, "status", None) == _FATAL
        said = " ".join(x.decode(errors="replace") for x in self._log)
        return f"{str(error).rstrip('.')}." + (f" It said: {said!r:.600}." if said else "")

    def close(self) -> None:
        self._free_instance()
        self._fmu.freeLibrary()

    def _load(self) -> None:
        described = self._archive.description
        try:
            with LOADING, chdir(Path.cwd()):  # FMPy stays in the library's folder if it fails.
                self._fmu = (fmi2.FMU2Slave if self._is_fmi2 else fmi3.FMU3Slave)(
                    guid=described.guid,
                    modelIdentifier=described.coSimulation.modelIdentifier,
                    unzipDirectory=str(self._archive.folder),
                    instanceName=self._name,
                )
        except Exception as error:  # FMPy raises no narrower kind.
            raise TolmanError(
                f"The binary in {self._archive.name} cannot be loaded: {error} Install any "
                "library that it needs, or export it again for this computer."
            ) from None

    def _instantiate(self) -> None:
        log = self._log
        log.clear()
        try:
            if self._is_fmi2:
                self._fmu.instantiate(callbacks=_fmi2_callbacks())
            else:
                self._fmu.instantiate(logMessage=lambda _, status, __, x: _keep(log, status, x))
        except Exception as error:  # FMPy raises no narrower kind.
            raise TolmanError(
                f"{self._archive.name} did not start: {self.explain(error)} If it needs a licence "
                "for each copy, lower the agent's num_envs."
            ) from None

    def _ask_for_errors(self) -> None:
        """Some FMUs say nothing unless asked. To ask for every category would slow each step."""
        described = self._archive.description
        categories = [x.name for x in described.logCategories if x.name in _ERROR_CATEGORIES]
        if (described.generationTool or "").startswith("PythonFMU"):
            self._fmu.setDebugLogging(True, [])  # It gives an exception no category.
        elif categories:
            with suppress(FMICallException):
                self._fmu.setDebugLogging(True, categories)

    def _free_instance(self) -> None:
        """FMI allows no call at all after a fatal error."""
        fmu = self._fmu
        if fmu.component and not self._is_lost:
            (fmu.fmi2FreeInstance if self._is_fmi2 else fmu.fmi3FreeInstance)(fmu.component)
        fmu.component, self._is_lost = None, False


def _keep(log: deque[bytes], status: int, message: bytes | None) -> None:
    if message and status >= _WARNING:
        log.append(message)


def _log_fmi2(environment: int, name: bytes, status: int, category: bytes, text: bytes) -> None:
    if (log := _LOGS.get(name)) is None:
        printLogMessage(environment, name, status, category, text)
    else:
        _keep(log, status, text)


@cache
def _fmi2_callbacks() -> ctypes.Structure:
    """FMPy's proxy, which fills in a message's `%g`, serves one logger for the whole process."""
    callbacks = fmi2.fmi2CallbackFunctions()
    callbacks.logger = fmi2.fmi2CallbackLoggerTYPE(_log_fmi2)
    callbacks.allocateMemory = fmi2.fmi2CallbackAllocateMemoryTYPE(calloc)
    callbacks.freeMemory = fmi2.fmi2CallbackFreeMemoryTYPE(free)
    with suppress(OSError):  # FMPy has no proxy for some processors.
        from fmpy.logging import addLoggerProxy

        addLoggerProxy(ctypes.byref(callbacks))
    return callbacks
