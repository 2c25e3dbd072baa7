"""Seeing a run to its end: its last checkpoint, its curve, and how to go on if it is cut short."""

import importlib
import sys
import threading
from collections.abc import Iterator, Sized
from contextlib import suppress

from tolman.runtime.errors import TolmanError
from tolman.training.display import display
from tolman.training.loops.machine import settled_heap
from tolman.training.signals import deferred_signals
from tolman.training.storage.folder import Folder, Row
from tolman.training.trainer import Trainer


def supervise(trainer: Trainer, visible: bool) -> None:
    counters, command = trainer.counters, trainer.folder.resume_command
    with deferred_signals() as signals:
        try:
            with display(counters.steps, trainer.plan.steps, visible) as show:
                for row in rounds(trainer, signals):
                    show(row)
        except Exception as fault:
            saved = f"The run is safe up to step {trainer.saved_steps:,}."
            raise advised(fault, f"{saved} Afterwards, go on with: {command}") from fault.__cause__
        if trainer.going:
            print(f"Stopped at step {counters.steps:,}. Go on with: {command}", file=sys.stderr)


def rounds(trainer: Trainer, stop: Sized) -> Iterator[Row]:
    """Each iteration's metrics, until the run is over or something has been put in `stop`."""
    # Matplotlib loads while the interpreter waits on XLA, once compiling has let go of its memory.
    loading = threading.Thread(target=importlib.import_module, args=["tolman.charts.curves"])
    count = 0
    try:
        with settled_heap():
            while trainer.going and not stop:
                yield trainer.step()
                if (count := count + 1) == 2:
                    loading.start()
            if trainer.going:
                trainer.save()
    except Exception as fault:
        trainer.rescue(fault)
        with suppress(TolmanError):  # A full disk has been reported already.
            draw(trainer.folder)
        raise
    draw(trainer.folder)


def advised(fault: Exception, advice: str) -> Exception:
    """`fault`, with `advice` after its message or its traceback."""
    if isinstance(fault, TolmanError):
        return TolmanError(f"{fault} {advice}")
    fault.add_note(advice)
    return fault


def draw(folder: Folder) -> None:
    if rows := folder.rows():
        from tolman.charts.curves import draw_curve

        draw_curve(rows, folder.path.name, folder.curve)
