"""Where a run's rows go: `metrics.jsonl`, and on request TensorBoard's event files."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from tolman.runtime.errors import import_extra
from tolman.training.storage.folder import Folder, Row

_SECTIONS = ("episode", "eval")


def event_writer() -> Any:
    return import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard")


@contextmanager
def metrics_log(folder: Folder, tensorboard: bool) -> Iterator[Callable[[Row], None]]:
    """A function that logs one row.

    TensorBoard's events are written again from the rows, so a resume neither repeats nor lacks one.
    """
    if not tensorboard:
        yield folder.append_row
        return
    shutil.rmtree(folder.events, ignore_errors=True)
    earlier = folder.rows()
    began = time.time() - (earlier[-1]["seconds"] if earlier else 0)
    with closing(event_writer().EventFileWriter(str(folder.events), flush_secs=5)) as writer:

        def log(row: Row) -> None:
            folder.append_row(row)
            writer.add_event(_event(row, began))

        for row in earlier:
            writer.add_event(_event(row, began))
        yield log


def _event(row: Row, began: float) -> Any:
    event = event_writer().event_pb2.Event(wall_time=began + row["seconds"], step=row["steps"])
    for name in (name for name in row if name != "steps"):
        section, _, rest = name.partition("_")
        tag = f"{section}/{rest}" if section in _SECTIONS and rest else f"train/{name}"
        event.summary.value.add(tag=tag, simple_value=row[name])
    return event
