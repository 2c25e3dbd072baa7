"""One set of compiled programs for all the runs of the tests' usual tiny PPO.

Tolman traces a run's learning afresh, which takes most of the time of a run this short. A test
that is about compiling must therefore use some other agent.
"""

import functools
import pickle

import jax

import tolman
from tests.tasks import TINY
from tolman import kernels
from tolman.training.loops.stages import Stages

_USUAL = tolman.PPO(**TINY)
_PROGRAMS = {}


class SharedStages(Stages):
    def __init__(self, agent, state):
        super().__init__(agent, state)
        own = (_USUAL.prepare, _USUAL.train_actor, _USUAL.train_critic)
        given = [getattr(x, "__wrapped__", None) for x in (*agent.stages, agent.side_stage)]
        if list(map(_method, given)) == list(map(_method, own)):
            self._earlier = [_shared("prepare", *self._earlier)]
            self._last, self._side = _shared("actor", self._last), _shared("critic", self._side)


def _method(stage):
    """Bound methods are equal only if they are of one object, and an equal agent will do."""
    return getattr(stage, "__self__", None), getattr(stage, "__func__", None)


def _shared(name, program):
    @functools.cache
    def first_met(structure):
        """Networks compare by identity, so a program is given the one that it was traced with."""
        key = name, kernels.INSTRUCTION_SET, pickle.dumps(structure)
        return _PROGRAMS.setdefault(key, (program, structure))

    def call(*arguments):
        arrays, structure = jax.tree.flatten(arguments)
        first_program, first_structure = first_met(structure)
        return first_program(*jax.tree.unflatten(first_structure, arrays))

    return call
