"""An error on its way from a worker to its parent."""

import traceback


class WorkerError(RuntimeError):
    """Any error but Tolman's own, which might not unpickle. It holds the traceback as text."""

    def __init__(self, trace: str, modules: set[str]) -> None:
        super().__init__(trace, modules)
        self.modules = modules

    def __str__(self) -> str:
        return f"This was raised in a worker:\n\n{self.args[0]}"


def picklable_error(error: BaseException) -> Exception:
    if isinstance(error, Exception) and type(error).__module__.startswith("tolman."):
        return error
    return WorkerError("".join(traceback.format_exception(error)), modules_passed(error))


def modules_passed(error: BaseException) -> set[str]:
    """The modules whose code was running when `error` was raised, in whichever process."""
    if isinstance(error, WorkerError):
        return error.modules
    frames = traceback.walk_tb(error.__traceback__)
    return {frame.f_globals.get("__name__", "") for frame, _ in frames}
