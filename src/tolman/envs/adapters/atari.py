"""Atari games with the standard preprocessing (Machado et al. 2018), and true scores."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tolman.envs.inspection import layers_of
from tolman.runtime.errors import TolmanError, import_extra

EPISODE_FRAMES = 108_000
FRAME_SKIP = 4
_OBSERVATION_TYPES = ("grayscale", "rgb", "ram")


def make_atari(spec: EnvSpec, **arguments: Any) -> gymnasium.Env[Any, Any]:
    """One frame in four, at 84 × 84. The policy stacks them, and rewards are not clipped.

    Frames are grey, unless `obs_type` asks for `"rgb"`, or for the console's `"ram"` instead.
    """
    ale = import_extra("ale_py", "atari")
    import_extra("cv2", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    skip = arguments.pop("frameskip", FRAME_SKIP)
    shown = arguments.pop(
        "obs_type", "ram" if spec.kwargs.get("obs_type") == "ram" else "grayscale"
    )
    _check(shown, skip, arguments)
    if shown == "ram":
        return SeededOnce(gymnasium.make(spec, **arguments, obs_type=shown, frameskip=skip))
    game = gymnasium.make(spec, **arguments, obs_type=shown, frameskip=1)
    game = _ContinuousNoop(game) if arguments.get("continuous") else game
    is_grey = shown == "grayscale"
    frames = gymnasium.wrappers.AtariPreprocessing(game, frame_skip=skip, grayscale_obs=is_grey)
    return SeededOnce(frames)


def seed_next_reset(env: gymnasium.Env[Any, Any]) -> None:
    """If `env` is an Atari game, have it heed the next seed, as every other environment does."""
    for layer in layers_of(env):
        if isinstance(layer, SeededOnce):
            layer.seeded = False


def _check(shown: object, skip: object, arguments: dict[str, Any]) -> None:
    cure = "Make the game with gymnasium.make in a function of your own, and give that function."
    if shown not in _OBSERVATION_TYPES:
        raise TolmanError(f"obs_type is {shown!r}. Choose from: {', '.join(_OBSERVATION_TYPES)}.")
    if arguments.get("sound_obs"):
        raise TolmanError(f"The standard Atari preprocessing cannot keep sound_obs. {cure}")
    if shown != "ram" and not (isinstance(skip, int) and skip > 0):
        raise TolmanError(f"frameskip is {skip!r}, where a whole number from 1 is needed. {cure}")


class _ContinuousNoop(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The preprocessing waits at each reset with the action 0. Here that is a centred joystick."""

    def step(self, action: Any) -> Any:
        return self.env.step(np.zeros(3, np.float32) if np.ndim(action) == 0 else action)


class SeededOnce(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A seeded reset reloads the game, which takes as long as hundreds of steps.

    So only the first reset is seeded, or the first after `seed_next_reset`, and a restore goes by
    the emulator's own state.
    """

    seeded = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seed, self.seeded = None if self.seeded else seed, True
        return self.env.reset(seed=seed, options=options)

    def get_state(self) -> dict[str, Any]:
        game: Any = self.unwrapped
        emulator = np.frombuffer(game.clone_state(include_rng=True).serialize(), np.uint8)
        random = game.np_random.bit_generator.state
        return {"emulator": emulator, "random": random, "seeded": self.seeded}

    def set_state(self, state: dict[str, Any]) -> None:
        game: Any = self.unwrapped
        game.restore_state(import_extra("ale_py", "atari").ALEState(state["emulator"].tobytes()))
        game.np_random.bit_generator.state, self.seeded = state["random"], state["seeded"]
