"""The agents in `examples/` that are written outside the package."""

import ast
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pytest

import tolman
from benchmarks.conformance.exports import require_same_actions
from benchmarks.conformance.features import NESTED_CUES
from examples import pqn
from examples.auxiliary_loss import PredictivePPO
from examples.cautious_ppo import CautiousPPO
from examples.intrinsic_reward import CuriousPPO
from examples.quantile_sac import TQC, TruncatedCritic
from tests.replays import rollout_of
from tests.tasks import TINY, Counter, Still, policy_bytes
from tolman.cli import main
from tolman.core.references import reference_to
from tolman.envs.source import EnvSource
from tools.api import PACKAGES

MIXED, DISCRETE, CONTINUOUS = NESTED_CUES
SMALL = {"num_envs": 8, "rollout_steps": 16, "hidden": 32, "memory": "gru", "memory_size": 16}
REPLAY = {"updates_per_step": 0.25, "batch_size": 32, "replay_size": 4000, "quantiles": 8}
CASES = [
    (pqn.PQN, DISCRETE, {"minibatch_size": 64}),
    (TQC, CONTINUOUS, REPLAY),
    (PredictivePPO, MIXED, {}),
    (CuriousPPO, MIXED, {}),
    (CautiousPPO, MIXED, {"kl_limit": 0.5}),
]


def chosen_env(name):
    """For the command line, which takes a factory by its name."""
    return next(env for kind, env, _ in CASES if kind.__name__ == name)()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "env", "settings"), CASES, ids=[x[0].__name__ for x in CASES])
def test_each_learns_from_nests_masks_and_memory_and_resumes_and_exports(
    kind, env, settings, tmp_path
):
    whole, copy, latest = tmp_path / "whole", tmp_path / "copy", []
    settings = SMALL | settings | {"learning_rate": "{start = 5e-3, end = 1e-4}"}
    words = [word for key, x in settings.items() for word in ("--set", f"{key}={x}")]
    words += ["--env-arg", f"name={kind.__name__}", "--steps", "128", "--eval-every", "0"]
    words += ["--checkpoint-every", "0"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", reference_to(kind), f"{__name__}:chosen_env", "--out", str(whole), *words])
    assert tolman.open_run(whole).config["agent"]["learning_rate"]["end"] == 1e-4

    def watch(progress):
        latest[:] = [progress]
        if progress.steps > 5000 and not copy.exists():
            shutil.copytree(whole, copy)  # What a kill at this moment would leave.

    runs = [tolman.resume(x, steps=6000, callback=watch, progress=False) for x in (whole, copy)]
    assert policy_bytes(runs[0]) == policy_bytes(runs[1])
    assert runs[0].evaluate(episodes=200).mean_return >= 0.9
    require_same_actions(runs[0], latest[0].actor.policy, env, None)


@pytest.mark.parametrize("kind", [case[0] for case in CASES])
def test_each_uses_only_public_names(kind):
    source = Path(*kind.__module__.split(".")).with_suffix(".py")
    tree = ast.parse((Path(pqn.__file__).parents[1] / source).read_text("utf-8"))
    used = {
        f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tolman.")
        for alias in node.names
    }
    for node in (x for x in ast.walk(tree) if isinstance(x, ast.Attribute)):
        assert node.attr == "_replace" or not node.attr.startswith("_")
        if (package := getattr(node.value, "id", None)) in ("tolman", "nets", "ops"):
            used.add(f"tolman.{package}.{node.attr}".replace("tolman.tolman", "tolman"))
    assert used
    assert used <= {f"{x}.{name}" for x in PACKAGES for name in import_module(x).__all__}


@pytest.mark.parametrize("env", ["CartPole-v1", "tolman/CartPole-v1"])
def test_an_overridden_learn_runs_in_both_loops(train, env):
    seen = []
    run = train(env, CautiousPPO(**TINY, kl_limit=0.0), steps=128, callback=seen.append)
    assert [row["undone"] for row in run.metrics] == [1, 1]
    np.testing.assert_equal(*(x.actor.policy.params["weights"] for x in seen))


def test_pqns_targets_stop_at_termination_and_bootstrap_at_a_time_limit():
    agent = pqn.PQN(hidden=(), gamma=0.5, q_lambda=0.25, normalise_observations=False)
    policy = agent.init(jax.random.key(0), EnvSource.of(Still).spaces).policy
    policy.params["weights"]["layers"][0]["bias"][:] = [8, 99]
    obs, column = np.zeros((4, 1, 4), np.float32), lambda *x: jax.numpy.array(x)[:, None]
    terminated, truncated = column(False, True, False, False), column(False, False, True, False)
    rollout = rollout_of(obs, obs, column(1, 2, 3, 4), terminated, truncated)
    allowed = np.tile([True, False], (4, 1, 1))
    rollout = rollout._replace(outcome=rollout.outcome._replace(next_mask=allowed))
    expected = [1 + 0.5 * (0.75 * 8 + 0.25 * 2), 2, 3 + 0.5 * 8, 4 + 0.5 * 8]
    assert jax.jit(agent.targets)(policy, rollout, 1.0).ravel().tolist() == expected


def test_a_truncated_critic_drops_the_highest_of_the_pooled_quantiles():
    predictions = np.array([[[1.0, 5, 9], [2, 3, 4]]])
    kept = TruncatedCritic(quantiles=3, dropped=1).next_returns(predictions)
    assert kept.tolist() == [[1, 2, 3, 4]]


def test_an_auxiliary_loss_trains_its_own_weights_and_the_policys(train):
    agent = PredictivePPO(**TINY, learning_rate=0.02, prediction_weight=1.0)
    on, off = (train(Counter, x, steps=640) for x in (agent, agent.replace(prediction_weight=0.0)))
    assert on.metrics[-1]["prediction_error"] < 0.2 * off.metrics[-1]["prediction_error"]
    assert policy_bytes(on) != policy_bytes(off)


def test_an_intrinsic_reward_reaches_the_critic_and_fades_as_its_predictor_learns(train):
    agent = CuriousPPO(**TINY, novelty_weight=1.0, predictor_learning_rate=0.003)
    rows = train(partial(Counter, pay=0.0), agent, steps=640).metrics
    assert rows[0]["value_loss"] > 0.5
    assert rows[-1]["novelty"] < 0.5 * rows[0]["novelty"]
