"""Where `train` and `resume` begin, for one run or for a folder of seeds."""

import time
from typing import Literal

from tolman.auto import launch
from tolman.auto.choice import chooser, with_usual_time
from tolman.experiment.seeds import resume_seeds, start_seeds
from tolman.runtime.io.files import PathLike
from tolman.runtime.redaction import hiding_secrets
from tolman.training.callback import Callback, require_callable
from tolman.training.request import Request, beginning, claimed_folder
from tolman.training.settings.options import Totals
from tolman.training.storage.folder import Folder
from tolman.training.stored import StoredRun


@hiding_secrets()
def start(
    request: Request,
    *,
    out: PathLike | None,
    callback: Callback | None,
    progress: bool,
    ray: str | None,
    began: float,
) -> list[StoredRun]:
    """Train the new runs. A single run's `time` counts from `began`, by `time.perf_counter`."""
    require_callable(callback)
    with claimed_folder(request, out, callback is not None) as folder:
        return _carry_out(request, folder, callback, progress, ray, began)


@hiding_secrets()
def resume(
    run: StoredRun,
    totals: Totals,
    *,
    callback: Callback | Literal[False] | None,
    progress: bool,
    ray: str | None,
) -> StoredRun | list[StoredRun]:
    """Go on with whatever the folder of `run` holds."""
    folder, began = run.folder, time.perf_counter()
    if seeds := folder.seeds():
        callback = StoredRun(seeds[0], run.given).checked_callback(callback, folder)
        return resume_seeds(
            folder, run.given, totals, callback=callback, progress=progress, ray=ray
        )
    if not folder.is_unstarted:
        run = StoredRun.at(folder.path, run.given)
        callback = run.checked_callback(callback, folder)
        launch.resume(run, totals, callback=callback, progress=progress, ray=ray)
        return run
    callback, request = run.checked_callback(callback, folder), Request.of(run, totals)
    with beginning(folder):
        runs = _carry_out(request, folder, callback, progress, ray, began)
    return runs[0] if request.seeds is None else runs


def _carry_out(
    request: Request,
    folder: Folder,
    callback: Callback | None,
    progress: bool,
    ray: str | None,
    began: float,
) -> list[StoredRun]:
    agent, overrides, options, seeds = request
    if seeds is None:
        run = launch.start(
            agent,
            overrides,
            options,
            folder=folder,
            callback=callback,
            progress=progress,
            ray=ray,
            began=began,
        )
        return [run]
    choose, options = chooser(agent, overrides), with_usual_time(agent, options)
    return start_seeds(
        choose, options, seeds, group=folder, callback=callback, progress=progress, ray=ray
    )
