import numpy as np
import pytest

import tolman
from tests.tasks import Counter, altered
from tolman import TolmanWarning


def test_validation_has_its_own_arguments_and_can_stop_the_run(train):
    options = {"env_args": {"pay": 2.0}, "eval_env_args": {"length": 10}, "eval_every": 128}
    run = train(Counter, steps=10_000, target_return=20, **options)
    last = run.metrics[-1]
    assert (run.steps, last["episode_return"], last["eval_return"]) == (128, 8, 20)
    assert tolman.open_run(run.path).evaluate(2, env_args={"pay": 1}).returns == [10, 10]


def test_best_by_keeps_the_policy_with_the_best_tracked_value(train, tmp_path):
    scores, seen = iter([1.0, 5.0, 2.0, 3.0]), []

    def judge():
        info = {"time": next(scores)}
        return altered(lambda *result: (*result[:4], info))()

    options = {"eval_every": 64, "eval_episodes": 1, "track": {"time": "max"}, "best_by": "time"}
    run = train(Counter, eval_env=judge, callback=seen.append, **options)
    assert [(row["episode_time"], row["eval_time"]) for row in run.metrics] == [
        (4, x) for x in (1, 5, 2, 3)
    ]
    best = tolman.load(run.export(tmp_path / "best.npz", which="best"))
    np.testing.assert_equal(best.policy.params, seen[1].actor.policy.params)


def test_a_tracked_key_that_never_comes_gets_a_warning(train):
    with pytest.warns(TolmanWarning, match="'proft'"):
        train(Counter, track={"proft": "sum"})


def test_a_minus_sign_keeps_the_lowest_score_across_a_resume_and_the_run_says_so(train, capsys):
    costs, seen = [4.0, 2.0, 5.0, 3.0], []

    class Judge(Counter):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, costs[len(seen)] / 4, *rest

    options = {"eval_every": 64, "eval_episodes": 1, "eval_env": Judge, "callback": seen.append}
    run = train(Counter, steps=128, best_by="-return", progress=True, **options)
    assert "keeps the policy with the lowest mean return" in capsys.readouterr().err
    tolman.resume(run, steps=256, callback=seen.append, progress=False)
    assert [row["eval_return"] for row in run.metrics] == [4, 2, 5, 3]
    np.testing.assert_equal(run.actor("best").policy.params, seen[1].actor.policy.params)
