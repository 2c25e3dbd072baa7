"""Starting a run, or going on with one. What can be refused is, before the folder is touched."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from tolman.envs.source import EnvSource
from tolman.remote.cluster import Cluster, joined
from tolman.runtime.errors import TolmanError, warn
from tolman.training.callback import Callback
from tolman.training.loops.machine import machine_facts
from tolman.training.run import Run
from tolman.training.setup import config
from tolman.training.setup.design import Design, Request
from tolman.training.storage.folder import Folder, destination
from tolman.training.storage.logs import row_log
from tolman.training.supervision import draw, supervise
from tolman.training.trainer import Trainer

Out = str | os.PathLike[str] | None


def start(
    request: Request, out: Out, callback: Callback | None, progress: bool, ray: str | None
) -> Run:
    require_callable(callback)
    if out is not None:
        Folder(out).require_unused()
    place = destination(out)
    with (
        joined(ray) as cluster,
        request.designed(cluster) as design,
        _begun(design, place, callback, {"callback": callback is not None}) as trainer,
    ):
        supervise(trainer, progress)
    return Run(trainer.folder.path, {**dict(design.plan), "agent": design.agent})


def resume_run(
    run: Run, steps: float | None, callback: Callback | None, progress: bool, ray: str | None
) -> Run:
    require_callable(callback)
    with joined(ray) as cluster, resumed(run, steps, callback, cluster) as trainer:
        if trainer is None:
            warn(f"{run.path} has already taken {run.steps:,} steps. Give a larger total to go on.")
        else:
            supervise(trainer, progress)
    return run


def create_run(design: Design, folder: Folder, record: Mapping[str, Any]) -> None:
    """Make a run that has taken no step, for any process on any machine to resume."""
    if design.plan.start_from is None:
        config.write_config(folder.config, design.table(record))
        folder.begin()
    else:
        with _begun(design, lambda _: folder, None, record):
            pass


@contextmanager
def resumed(
    run: Run, steps: float | None, callback: Callback | None, cluster: Cluster | None = None,
    source: EnvSource | None = None, lanes: int = 1, is_elsewhere: bool = False,
) -> Iterator[Trainer | None]:  # fmt: skip
    """The run's trainer, or `None` if it has taken its steps. Runs in `lanes` share a `source`.

    A process that `is_elsewhere` cannot name a script's objects, and leaves their names alone.
    """
    folder = run._folder
    with folder.held(), ExitStack() as stack:
        plan, record = run._plan(training=True), run._record()
        plan = plan if steps is None else plan.replace(steps=steps)
        checkpoint = folder.load_checkpoint()
        if checkpoint is not None and checkpoint.steps >= plan.steps:
            if not folder.curve.exists():
                draw(folder)
            yield None
            return
        source = source or stack.enter_context(closing(plan.source(cluster)))
        design = Design.fitted(plan, run._agent(), source)
        learning, validation = stack.enter_context(design.assembled(checkpoint is None))
        facts = machine_facts() | {"seeds_in_program": lanes}
        if checkpoint is None or not checkpoint.steps:
            record |= facts
        _compare_with(record, facts, callback)
        if checkpoint is not None:
            learning.restore(checkpoint)
        folder.cut_rows(0 if checkpoint is None else checkpoint.rows_size)
        table = run.config if is_elsewhere else design.table(record)
        config.write_config(folder.config, table | {"steps": plan.steps, "record": record})
        log = stack.enter_context(row_log(folder, plan.tensorboard))
        yield Trainer(design.plan, learning, validation, callback, design.origin, folder, log)


def require_callable(callback: Any) -> None:
    if callback is not None and not callable(callback):
        raise TolmanError(f"callback is {callback!r:.60}; give a function of one argument.")


@contextmanager
def _begun(
    design: Design, place: Callable[[str], Folder], callback: Callback | None,
    record: Mapping[str, Any],
) -> Iterator[Trainer]:  # fmt: skip
    with design.assembled() as parts, ExitStack() as stack:
        folder = place(design.stem)
        stack.enter_context(folder.held())
        folder.require_unused()
        config.write_config(folder.config, design.table({**machine_facts(), **record}))
        log = stack.enter_context(row_log(folder, design.plan.tensorboard))
        trainer = Trainer(design.plan, *parts, callback, design.origin, folder, log)
        if design.plan.start_from is None:
            folder.begin()
        else:  # From here on, the run does not need what it started from.
            trainer.save()
        yield trainer


def _compare_with(
    recorded: Mapping[str, Any], facts: Mapping[str, Any], callback: Callback | None
) -> None:
    if recorded.get("callback") and callback is None:
        warn("This run had a callback, and goes on without. Give it: tolman.resume(callback=...).")
    changed = [name for name, now in facts.items() if recorded.get(name, now) != now]
    if changes := ", ".join(f"{x} {recorded[x]} is now {facts[x]}" for x in changed):
        warn(f"The run goes on, but may not match an unbroken one bit for bit: {changes}.")
