"""Trying an environment with random actions, to say what training would meet."""

import re
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from tolman.agents import AGENTS
from tolman.agents.complete import complete
from tolman.envs.pools.pool import Transitions
from tolman.envs.source import EnvSource
from tolman.ops.draws import as_key, key_bits
from tolman.runtime.errors import SpaceError, TolmanError
from tolman.runtime.model.heads import StochasticHead
from tolman.runtime.spaces import Box, Spaces
from tolman.runtime.trees import Tree, leaves, merge_steps, named_leaves, stack, tree_map
from tolman.training.loops.loop import first_state
from tolman.training.setup.presets import build_preset

STEPS = 2000
SECONDS = 5.0
_REPEATED_STEPS = 200
# Gymnasium's advice on these is for libraries that neither rescale actions nor normalise.
_BESIDE_THE_POINT = re.compile("infinity|symmetric|unconventional shape|render modes|unwrapped")


def check_up(env: Any, args: Mapping[str, Any], wrappers: Sequence[Any]) -> dict[str, Any]:
    """Facts about an environment, and `warnings`. What would stop training is raised."""
    source = EnvSource(env, args, wrappers)
    record, spaces, seconds = _play(source, STEPS)
    outcome, valid = record
    repeats = _repeats(source, record)
    found = [*_scale_warnings(source, spaces, record), *_gymnasium_warnings(source)]
    if not outcome.done.any():
        found.append(f"No episode ended in {len(valid):,} steps. Evaluation needs a time limit.")
    if not repeats:
        found.append(
            "The same seed and actions gave other results, so runs will not repeat or resume "
            "exactly. Call super().reset(seed=seed), and draw only from self.np_random."
        )
    return {
        "environment": source.name,
        "loop": "compiled" if source.kind == "jax" else "host",
        "observation": _described(spaces.observation),
        "action": _described(spaces.action),
        "masks": spaces.masked,
        "steps_per_second": round(int(valid.sum()) / seconds),
        "episodes_ended": int(outcome.done.sum()),
        "rewards": f"{outcome.reward[valid].min():.4g} to {outcome.reward[valid].max():.4g}",
        "seeding_repeats": repeats,
        "agents": [name for name in AGENTS if fits(name, source, spaces)],
        "warnings": found,
    }


def _play(source: EnvSource, steps: int) -> tuple[Transitions, Spaces, float]:
    """Random allowed actions, from seed 0; and the seconds that the environment took."""
    rng, seconds, taken = np.random.default_rng(0), 0.0, 0
    with closing(source.open_pool(1)) as pool:
        try:
            view = pool.reset(0)
            outputs, head = (
                np.zeros((pool.size, pool.spaces.action_size)),
                StochasticHead(pool.spaces),
            )
            params = {"weights": {"log_std": np.full(outputs.shape[1] - pool.spaces.options, -0.5)}}
            while taken < steps and seconds < SECONDS:
                actions = head.apply(params, outputs, view.mask)
                chosen, began, taken = (
                    head.decode(actions.sample(rng)),
                    time.perf_counter(),
                    taken + 1,
                )
                view, _ = pool.step(chosen)
                # A JAX environment compiles in its first step.
                seconds += 0 if taken == 1 else time.perf_counter() - began
        except SpaceError as error:
            raise error.at(f"of {source.name} at step {taken}") from None
        return pool.take_transitions(), pool.spaces, max(seconds, 1e-9)


def _repeats(source: EnvSource, first: Transitions) -> bool:
    second = _play(source, min(len(first.valid), _REPEATED_STEPS))[0]
    length = min(len(first.valid), len(second.valid))
    same = tree_map(
        lambda a, b: np.array_equal(a[:length], b[:length], equal_nan=True), first, second
    )
    return all(leaves(same))


def _described(space: Tree) -> dict[str, str]:
    return {
        path: f"{leaf}{', an image' if leaf.is_image else ''}" for path, leaf in named_leaves(space)
    }


def fits(name: str, source: EnvSource, spaces: Spaces) -> bool:
    try:
        agent = complete(build_preset(name, source, {}))
        first_state(agent, source, as_key(key_bits(np.random.default_rng(0))), spaces)
    except TolmanError:
        return False
    return True


def _scale_warnings(source: EnvSource, spaces: Spaces, record: Transitions) -> Iterator[str]:
    rewards = record.outcome.reward[record.valid]
    if np.ptp(rewards) == 0 and not record.outcome.terminated.any():
        yield f"Every reward was {rewards[0]:g}, so random actions give nothing to learn from."
    stored = leaves(merge_steps(record.outcome.next_obs), like=spaces.observation)
    raw = _raw_observations(source, spaces) or stored
    for (path, leaf), seen, exact in zip(
        named_leaves(spaces.observation), stored, raw, strict=True
    ):
        if isinstance(leaf, Box) and not leaf.is_image:
            yield from _column_warnings(f"Observation{path}", leaf, seen, exact.astype(float))
    for path, leaf in named_leaves(spaces.action):
        if isinstance(leaf, Box) and not leaf.bounded.all():
            yield f"Action{path} has no bounds, so exploration assumes a scale of 1. Give it some."


def _column_warnings(name: str, leaf: Box, seen: np.ndarray, exact: np.ndarray) -> Iterator[str]:
    def where(flags: np.ndarray) -> str:
        places = [str(index.tolist()) for index in np.argwhere(flags)] if flags.ndim else [""]
        return name + ", ".join(places[:4]) + (f" and {len(places) - 4} more" if places[4:] else "")

    spread, spacing = exact.std(axis=0), np.spacing(np.abs(exact).max(axis=0).astype(np.float32))
    if (erased := (np.ptp(exact, axis=0) > 0) & (spread < 10 * spacing)).any():
        yield f"{where(erased)} varies too little for float32 to hold. Subtract its offset."
    slack = 1e-6 * np.abs(seen)
    if (outside := ((seen + slack < leaf.low) | (seen - slack > leaf.high)).any(axis=0)).any():
        yield f"{where(outside)} went outside the bounds of its space."
    if (huge := np.abs(seen).max(axis=0) > 1e15).any():
        yield f"{where(huge)} passed 1e15, where float32 cannot hold a variance. Rescale it."


def _raw_observations(source: EnvSource, spaces: Spaces) -> list[np.ndarray] | None:
    """Observations in their own dtype, as a pool would already have rounded them."""
    if source.kind != "single":
        return None
    seen: list[list[np.ndarray]] = []

    def keep(obs: Tree) -> Tree:
        seen.append([np.array(x) for x in leaves(obs, like=spaces.observation)])
        return obs

    def spied() -> gymnasium.Env[Any, Any]:
        return gymnasium.wrappers.TransformObservation(source.make(), keep, None)

    _play(EnvSource(spied), _REPEATED_STEPS)
    return stack(seen)


def _gymnasium_warnings(source: EnvSource) -> list[str]:
    if source.kind != "single":
        return []
    with warnings.catch_warnings(record=True) as caught, closing(source.make()) as env:
        warnings.simplefilter("always")
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except (
            Exception
        ) as error:  # It asserts, and it ignores masks, which an environment may mind.
            warnings.warn(f"{type(error).__name__}: {error}", stacklevel=1)
    texts = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(item.message)) for item in caught)
    return [
        f"Gymnasium's checker: {x}" for x in dict.fromkeys(texts) if not _BESIDE_THE_POINT.search(x)
    ]
