"""A pure JAX environment as a Gymnasium one, for wrappers, rendering and other libraries."""

import copy
from typing import Any

import gymnasium
import numpy as np

from tolman.core.protocols import JaxEnv
from tolman.core.references import resolve
from tolman.envs.adapters.goal_wrapper import EVALUATE
from tolman.envs.pools.compiled import reset_function
from tolman.ops.draws import as_key, key_bits
from tolman.ops.jit import exact_jit
from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree, tree_map

_FORWARDED = ("compute_reward", "compute_terminated", "goal_motion", "max_episode_steps", "walls")


class JaxToGymnasium(gymnasium.Env[Any, Any]):
    evaluation_options = EVALUATE
    _episode = -1

    def __init__(self, env: JaxEnv) -> None:
        self.pure = env
        vars(self).update({name: getattr(env, name) for name in _FORWARDED if hasattr(env, name)})
        self.observation_space = copy.deepcopy(env.observation_space)
        self.action_space = copy.deepcopy(env.action_space)
        self._reset = exact_jit(
            lambda bits, how, n: reset_function(env, how)(as_key(bits), n), static_argnums=1
        )
        self._step = exact_jit(lambda state, action, bits: env.step(state, action, as_key(bits)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode = (self._episode + 1 if seed is None else seed) % 2**31
        bits = key_bits(self.np_random)
        self.state, obs, mask = self._reset(bits, options == EVALUATE, self._episode)
        return self._observe(obs, mask, {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, outcome = self._step(self.state, action, key_bits(self.np_random))
        obs, info = self._observe(outcome.next_obs, outcome.next_mask, outcome.tracked or {})
        return obs, float(outcome.reward), bool(outcome.terminated), bool(outcome.truncated), info

    def _observe(self, obs: Tree, mask: Tree, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return tree_map(np.array, (obs, info if mask is None else {**info, "action_mask": mask}))


class _Classic(JaxToGymnasium):
    """Drawn by Gymnasium's environment of the same name."""

    def __init__(self, env: JaxEnv, render_mode: str | None) -> None:
        super().__init__(env)
        self.render_mode = render_mode
        renderer: Any = gymnasium.make(f"{type(env).__name__}-v1", render_mode=render_mode)
        self._renderer, self.metadata = renderer.unwrapped, renderer.metadata
        self._renderer.last_u = None  # Pendulum draws its last torque.

    def render(self) -> Any:
        self._renderer.state = np.array(self.state.physics)
        return self._renderer.render()

    def close(self) -> None:
        self._renderer.close()

    def _observe(self, obs: Tree, mask: Tree, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self.render_mode == "human":
            self.render()
        return super()._observe(obs, mask, info)


def make_built_in(pure: str, render_mode: str | None = None, **arguments: Any) -> JaxToGymnasium:
    env = resolve(pure)(**arguments)
    if hasattr(env, "walls") and render_mode is not None:
        raise TolmanError("This maze has no renderer. Draw it with: tolman eval --paths FILE.png")
    return JaxToGymnasium(env) if hasattr(env, "walls") else _Classic(env, render_mode)
