"""Whether a change alters any result: `python -m tools.fingerprints BEFORE.json`.

Each agent makes a few short seeded runs, and each run is reduced to a hash of its policy's numbers
and its metrics. The first call writes the file. Make that call on the commit before your change.
Later calls compare with it. Hashes hold only on one machine, so none is kept in the repository.
"""

import hashlib
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

import tolman
from benchmarks.conformance.features import FEATURES

SMALL = {"num_envs": 2, "rollout_steps": 16, "hidden": (128, 64)}
REPLAY = {**SMALL, "replay_size": 512, "warmup_steps": 32, "batch_size": 16}
NESTED = FEATURES["nested spaces, nested mask, LSTM"].envs
IMAGES = FEATURES["grey image in a Dict, frame stack, mask"].envs
GOALS = FEATURES["goals, nested spaces"].envs
TORSO = FEATURES["custom torso"]

CASES: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "ppo": ("ppo", "Pendulum-v1", SMALL | {"minibatch_size": 12}),
    "ppo, compiled": ("ppo", "tolman/CartPole-v1", SMALL | {"target_kl": 0.01}),
    "ppo, memory": ("ppo", NESTED[0], SMALL | {"memory": "lstm", "sequence_length": 6}),
    "ppo, images": ("ppo", IMAGES[0], SMALL | {"frame_stack": 2}),
    "a2c, torso": ("a2c", TORSO.envs[0], {**SMALL, **TORSO.settings, "baseline": "linear"}),
    "trpo": ("trpo", "CartPole-v1", SMALL),
    "acktr, memory": ("acktr", NESTED[0], SMALL | {"memory": "gru"}),
    "dqn": ("dqn", "CartPole-v1", REPLAY | {"priority_exponent": 0.6}),
    "dqn, memory": ("dqn", NESTED[1], REPLAY | {"memory": "gru", "temperature": 0.5}),
    "dqn, hindsight": ("dqn", GOALS[1], REPLAY),
    "td3": ("td3", "Pendulum-v1", REPLAY),
    "td3, images": ("td3", IMAGES[1], REPLAY | {"frame_stack": 2}),
    "sac": ("sac", "Pendulum-v1", REPLAY),
    "sac, memory": ("sac", NESTED[2], REPLAY | {"memory": "lstm"}),
    "hiro": ("hiro", "tolman/PointMaze-v0", REPLAY | {"period": 4}),
}


def fingerprints(folder: Path) -> Iterator[tuple[str, str]]:
    for name, (algorithm, env, settings) in CASES.items():
        agent = tolman.preset(algorithm, env, **settings)
        run = tolman.train(agent, env, steps=128, out=folder / name, eval_every=0, progress=False)
        rows = [sorted((k, x) for k, x in row.items() if k != "seconds") for row in run.metrics]
        named = jax.tree.leaves_with_path(run.actor().policy.params)
        # The range of the observations changes no action.
        kept = [x for path, x in named if str(path[-1]) not in ("['low']", "['high']")]
        numbers = b"".join(x.tobytes() for x in kept)
        yield name, hashlib.sha256(numbers + json.dumps(rows).encode()).hexdigest()


def main(file: Path) -> int:
    warnings.simplefilter("ignore", tolman.TolmanWarning)
    with tempfile.TemporaryDirectory() as folder:
        found = dict(fingerprints(Path(folder)))
    if not file.exists():
        file.write_text(json.dumps(found, indent=1))
        print(f"Recorded {len(found)} runs in {file}.")
        return 0
    before = json.loads(file.read_text())
    changed = [name for name in found if found[name] != before.get(name)]
    print(f"{len(found) - len(changed)} of {len(found)} runs are the same.", *changed, sep="\n")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
