"""The compiled loops of several seeds, side by side in one program.

The program keeps its width whichever runs are still going, so that a seed's arithmetic does not
depend on what became of the others. A lane without a run carries on with work that nobody reads.
"""

from collections.abc import Iterator, Mapping, Sized
from typing import Any, cast

import jax
import numpy as np

from tolman.core.records import START, Clock
from tolman.ops.draws import key_bits
from tolman.runtime.trees import Tree, stack
from tolman.training.evaluation.episodes import Steps
from tolman.training.loops.compiled import CompiledLoop, Turn
from tolman.training.loops.loop import Packed
from tolman.training.storage.checkpoints import one_of, stacked, to_arrays
from tolman.training.storage.folder import Row
from tolman.training.supervision import rounds
from tolman.training.trainer import Trainer


class _Lanes:
    turn: Turn

    def __init__(self, loops: Mapping[int, CompiledLoop], width: int) -> None:
        first = next(iter(loops.values()))
        filled = [loops.get(place, first) for place in range(width)]
        self.state, self.carry = stacked([(loop.state, loop.carry) for loop in filled])
        self._inputs = [(key_bits(np.random.default_rng(0)), START)] * width
        self._iterate = first.program(jax.vmap)

    def advance(self, inputs: Mapping[int, tuple[Clock, np.random.Generator]]) -> None:
        for place, (clock, rng) in inputs.items():
            self._inputs[place] = key_bits(rng), clock
        self.state, self.carry, turn = self._iterate(self.state, self.carry, *stack(self._inputs))
        self.turn = jax.tree.map(np.array, turn)


class _Lane:
    """One run's `Loop`, once the program has taken over its state."""

    moves = 0

    def __init__(self, lanes: _Lanes, place: int, loop: CompiledLoop) -> None:
        self._lanes, self._place, self._loop = lanes, place, loop

    @property
    def state(self) -> Tree:
        return one_of(self._lanes.state, self._place)

    def advance(self, clock: Clock, rng: np.random.Generator) -> tuple[Steps, list[Packed]]:
        """Take up the iteration that the program has just made."""
        self.moves += 1
        return self._loop.checked(one_of(self._lanes.turn, self._place), clock)

    def settle(self) -> None:
        pass

    def set_env(self, attributes: Mapping[str, Any]) -> None:
        self._loop.set_env(attributes)

    def snapshot(self) -> Tree:
        return to_arrays(one_of(self._lanes.carry, self._place))


def rounds_together(
    trainers: Mapping[int, Trainer], width: int, stop: Sized
) -> Iterator[tuple[int, Row | Exception]]:
    """`rounds` for the trainer in each lane. A fault is given in place of a row, and ends one."""
    loops = {place: cast(CompiledLoop, x.learning.loop) for place, x in trainers.items()}
    lanes, halt = _Lanes(loops, width), list[bool]()
    for place, trainer in trainers.items():
        trainer.learning.loop = _Lane(lanes, place, loops[place])  # type: ignore[assignment]
    streams = {place: rounds(trainer, halt) for place, trainer in trainers.items()}
    while streams:
        halt += [True] * len(stop)  # Once the program has moved on, every run must follow it.
        # A run that was cut short in a review finishes that before its state moves.
        due = [place for place in streams if trainers[place].counters.unreviewed is not None]
        going = [place for place in streams if trainers[place].going]
        if going and not (due or halt):
            lanes.advance({place: trainers[place].learning.next_inputs() for place in going})
        for place in due or list(streams):
            try:
                yield place, next(streams[place])
            except StopIteration:
                del streams[place]
            except Exception as fault:
                del streams[place]
                yield place, fault
