"""Atari games with the standard preprocessing (Machado et al. 2018), and true scores."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tolman.runtime.errors import import_extra

EPISODE_STEPS = 27_000


def make_atari(spec: EnvSpec, **arguments: Any) -> gymnasium.Env[Any, Any]:
    """Grey 84 × 84 frames, one in four. The policy stacks them, and rewards are not clipped."""
    ale = import_extra("ale_py", "atari")
    import_extra("cv2", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    skip = arguments.pop("frameskip", 4)
    # The preprocessing reads the screen itself, so the game is asked for its cheapest observation.
    game = gymnasium.make(spec, **{"obs_type": "grayscale", **arguments, "frameskip": 1})
    return SeededOnce(gymnasium.wrappers.AtariPreprocessing(game, frame_skip=skip))


class SeededOnce(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A seeded reset reloads the game, which takes as long as hundreds of steps. So only the first
    reset is seeded, and a restore goes by the emulator's own state."""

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
