"""The compiled loops of several seeds, trained side by side in one program by `jax.vmap`.

The batch keeps its size when some of the runs end, so that a seed's arithmetic does not depend on
what happened to the others. The place of a finished run goes on with work that nobody reads.
"""

from collections.abc import Iterator, Mapping, Sized
from typing import Any, cast

import jax
import numpy as np

from tolman.core.records import START, Clock
from tolman.ops.draws import key_bits
from tolman.runtime.trees import Tree, stack
from tolman.training.evaluation.episodes import Steps
from tolman.training.loops.compiled import CompiledLoop, IterationOutput
from tolman.training.loops.loop import MetricArray
from tolman.training.storage.checkpoints import one_of, stacked, to_arrays
from tolman.training.storage.folder import Row
from tolman.training.trainer import Trainer


class _BatchedLoop:
    """The states of all the seeds, stacked, and the program that advances them together."""

    output: IterationOutput

    def __init__(self, loops: Mapping[int, CompiledLoop], size: int) -> None:
        first = next(iter(loops.values()))
        filled = [loops.get(index, first) for index in range(size)]
        self.state, self.carry = stacked([(loop.state, loop.carry) for loop in filled])
        self._inputs = [(key_bits(np.random.default_rng(0)), START)] * size
        self._iterate = first.program(jax.vmap)

    def advance(self, inputs: Mapping[int, tuple[Clock, np.random.Generator]]) -> None:
        for index, (clock, rng) in inputs.items():
            self._inputs[index] = key_bits(rng), clock
        self.state, self.carry, output = self._iterate(self.state, self.carry, *stack(self._inputs))
        self.output = jax.tree.map(np.array, output)


class _SeedLoop:
    """The `Loop` of one run, as a view of its place in the batch."""

    version = 0

    def __init__(self, batch: _BatchedLoop, index: int, loop: CompiledLoop) -> None:
        self._batch, self._index, self._loop = batch, index, loop

    @property
    def state(self) -> Tree:
        return one_of(self._batch.state, self._index)

    def advance(self, clock: Clock, rng: np.random.Generator) -> tuple[Steps, list[MetricArray]]:
        """Read this run's part of the iteration that the batch has just made."""
        self.version += 1
        return self._loop.checked(one_of(self._batch.output, self._index), clock)

    def finish_learning(self) -> None:
        pass

    def set_env(self, attributes: Mapping[str, Any]) -> None:
        self._loop.set_env(attributes)

    def snapshot(self) -> Tree:
        return to_arrays(one_of(self._batch.carry, self._index))


def vmapped_iterations(
    trainers: Mapping[int, Trainer], size: int, stop: Sized
) -> Iterator[tuple[int, Row | Exception]]:
    """`Trainer.iterations` for each trainer, by its index in a batch of `size`.

    An error is given in place of a row, and it ends that run alone.
    """
    loops = {index: cast(CompiledLoop, x.state.loop) for index, x in trainers.items()}
    batch, halt = _BatchedLoop(loops, size), list[bool]()
    for index, trainer in trainers.items():
        trainer.state.loop = _SeedLoop(batch, index, loops[index])  # type: ignore[assignment]
    streams = {index: trainer.iterations(halt) for index, trainer in trainers.items()}
    while streams:
        halt += [True] * len(stop)  # Once the batch has advanced, every run must follow it.
        # A run whose last report was cut short makes that report before its state changes.
        behind = [index for index in streams if trainers[index].counters.unreported is not None]
        running = [index for index in streams if trainers[index].is_running]
        if running and not (behind or halt):
            batch.advance({index: trainers[index].state.next_inputs() for index in running})
        for index in behind or list(streams):
            try:
                yield index, next(streams[index])
            except StopIteration:
                del streams[index]
            except Exception as error:
                del streams[index]
                yield index, error
