"""Runs that differ only in their seed. All are made first, and then each is resumed to its end."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from tolman.core.references import resolve
from tolman.core.settings import Few, Seed, Settings
from tolman.experiment.finishing import finish, is_one_program
from tolman.remote.cluster import Cluster, joined
from tolman.remote.process import packed
from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import leaves, tree_map
from tolman.training.callback import Callback
from tolman.training.launch import Out, create_run, require_callable
from tolman.training.run import Run
from tolman.training.setup.design import Design, Request
from tolman.training.storage.folder import Folder, destination


class _Count(Settings):
    seeds: Few


class _Listed(Settings):
    seeds: tuple[Seed, ...]


def start_seeds(
    request: Request, count: int, out: Out, callback: Callback | None, progress: bool,
    ray: str | None,
) -> list[Run]:  # fmt: skip
    count = _Count(seeds=count).seeds
    require_callable(callback)
    if out is not None:
        Folder(out).require_unused()
    place = destination(out)
    with joined(ray) as cluster, request.designed() as design:
        require_portable(design, callback, cluster)
        design.rehearse()
        group = place(design.stem)
        with group.held():
            seeds = range(design.plan.seed, design.plan.seed + count)
            runs = create_seed_runs(design, group, seeds, callback)
            finish(group, runs, design, None, callback, progress, cluster)
    return runs


def resume_seeds(
    group: Folder, given: Mapping[str, Any], steps: float | None, callback: Callback | None,
    progress: bool, ray: str | None,
) -> list[Run]:  # fmt: skip
    require_callable(callback)
    first = Run(group.seeds()[0].path, given)
    plan, agent, seeds = first._plan(training=True), first._agent(), first._record().get("seeds")
    with joined(ray) as cluster, group.held(), closing(plan.source()) as source:
        # One that was cut short among its first files is made again.
        design = Design(plan, agent, source)
        create_seed_runs(design, group, _Listed(seeds=seeds or ()).seeds, callback)
        objects = _from_script(design) | {**given}
        runs = [Run(folder.path, objects) for folder in group.seeds()]
        finish(group, runs, design, steps, callback, progress, cluster)
    return runs


def _from_script(design: Design) -> dict[str, Any]:
    """What was defined in the user's script, where another process cannot find it by name."""

    def is_there(value: Any) -> bool:
        return any(isinstance(x, str) and x.startswith("__main__:") for x in leaves(value))

    found = {name: getattr(design.plan, name) for name in ("env", "eval_env", "wrappers")}
    given = {name: tree_map(resolve, x) for name, x in found.items() if is_there(x)}
    table = design.table({})
    return given | (
        {"agent": design.agent} if is_there([table["algorithm"], table["agent"]]) else {}
    )


def create_seed_runs(
    design: Design, group: Folder, seeds: Sequence[int], callback: Callback | None = None
) -> list[Run]:
    """The run of each seed in `group`, made now if it is not there."""
    record, runs = {"callback": callback is not None, "seeds": list(seeds)}, []
    for seed in seeds:
        own, folder = design.with_seed(seed), group.for_seed(seed)
        if not folder.config.exists():
            create_run(own, folder, record)
        runs.append(Run(folder.path, {**dict(own.plan), "agent": own.agent}))
    return runs


def require_portable(design: Design, callback: Callback | None, cluster: Cluster | None) -> None:
    if design.source.is_only_instance:
        raise TolmanError(
            f"This {design.source.name} cannot be copied faithfully, so it cannot serve several "
            "runs. Give its class or a factory."
        )
    if not is_one_program(design.source, cluster):
        packed((dict(design.plan), design.agent, callback))
