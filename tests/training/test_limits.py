import json

import gymnasium
import numpy as np
import pytest

import tolman
from benchmarks.limits.tasks import Tank
from tolman.agents.multipliers import Multipliers
from tolman.charts.curves import curve_chart
from tolman.cli import main
from tolman.core.limits import Limit, read_limits
from tolman.runtime.trees import leaves

PPO = tolman.PPO(rollout_steps=40, epochs=4, hidden=(32,), learning_rate=tolman.Schedule(1e-2))
SAC = tolman.SAC(hidden=(32,), batch_size=32, warmup_steps=100, learning_rate=tolman.Schedule(5e-3))


class Throttle(gymnasium.Env):
    """Four steps, each of which pays its action and burns 1,000 times its square."""

    observation_space = gymnasium.spaces.Box(0, 4, (1,))
    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, speed = self.time + 1, float(action[0])
        info = {"fuel": 1000 * speed**2, "idle": 1 - speed**2} | (
            {"rare": 1} if speed > 0.9 else {}
        )
        return np.float32([self.time]), speed, self.time == 4, False, info


class Silent(Throttle):
    def step(self, action):
        return *super().step(action)[:4], {}


def train(agent, env, out, **options):
    return tolman.train(agent, env, out=out, progress=False, **options)


@pytest.mark.parametrize(
    ("given", "limit"),
    [(5, (None, 5)), ((1, None), (1, None)), ("1.0,5", (1, 5)), (["none", 2], (None, 2))],
)
def test_a_limit_is_a_number_or_a_pair(given, limit):
    assert read_limits({"x": given}) == {"x": limit}


@pytest.mark.parametrize(
    "given", [float("nan"), "0,5", "low", (5, 1), (None, None), (1, 2, 3), True, []]
)
def test_a_limit_that_means_nothing_is_refused(given):
    with pytest.raises(tolman.TolmanError, match="In limits: 'x'"):
        tolman.train("ppo", Throttle, limits={"x": given})


def test_excess_is_a_share_of_the_bound_that_is_passed():
    assert [Limit(2, 4).excess(x) for x in (1, 2, 4, 5)] == [0.5, 0, 0, 0.25]


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_a_multiplier_finds_its_price_in_any_unit(unit):
    """A policy that answers a price p with a cost of 20 / p keeps a limit of 2 at p = 10."""
    state, counted, sizes = Multipliers.initial(1), np.ones(1, bool), np.float32([2 * unit])
    for fraction in np.linspace(0, 1, 100):
        state = state.update(unit * (20 / state.values[None] - 2), counted, sizes, fraction)
    assert state.values[0] == pytest.approx(10, rel=0.03)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    out = tmp_path_factory.mktemp("limited")
    return train(PPO, Throttle, out, steps=40_000, limits={"fuel": 360})


def test_ppo_earns_the_most_that_its_limit_allows(limited):
    result = limited.evaluate(6)  # A speed of 0.3 burns just 360.
    assert result.keeps_limits
    assert result.mean_return > 0.9 * 1.2
    assert "keeps its limit, at most 360" in repr(result)
    assert limited.metrics[-1]["price_fuel"] == pytest.approx(1 / 600, rel=0.5)


def test_best_is_the_best_evaluation_that_keeps_the_limit(limited):
    rows = [x for x in limited.metrics if "eval_return" in x]
    kept = max(x["eval_return"] for x in rows if x["eval_fuel"] <= 360)
    assert limited.evaluate(1, which="best").mean_return == pytest.approx(kept)


def test_the_curve_and_the_command_show_the_limit(limited, capsys):
    panel = curve_chart(limited.metrics, "run", {"fuel": "sum"}).axes[0]
    assert [set(x.get_ydata()) for x in panel.lines if "limit" in x.get_label()] == [{360}]
    with pytest.raises(SystemExit):
        main(["eval", str(limited.path), "--episodes", "1", "--limit", "fuel=[1,2]", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["limits"], result["keeps_limits"]) == ({"fuel": {"least": 1, "most": 2}}, False)


def test_sac_keeps_a_lower_limit_among_several(tmp_path):
    limits = {"idle": (3.64, None), "fuel": 3000}
    result = train(SAC, Throttle, tmp_path, steps=5000, limits=limits).evaluate(6)
    assert result.keeps_limits
    assert result.mean_return > 0.85 * 1.2


def test_a_limit_that_cannot_be_met_is_said_plainly(tmp_path):
    with pytest.warns(tolman.TolmanWarning, match="must be at least 9.* impossible to meet"):
        run = train(PPO, Throttle, tmp_path, steps=6000, limits={"idle": (9, None)})
    nearest = max(x["eval_idle"] for x in run.metrics if "eval_idle" in x)
    assert run.evaluate(1).means["idle"] == pytest.approx(nearest)
    with pytest.raises(tolman.TolmanError, match=r"no policy that keeps the limits.*which='best'"):
        run.export(tmp_path / "shipped.npz")
    assert not (tmp_path / "shipped.npz").exists()
    assert run.export(tmp_path / "shipped.npz", which="best").exists()


def test_a_policy_that_earns_more_by_breaking_a_limit_loses(tmp_path, capsys):
    options = {"limits": {"fuel": 1}, "against": lambda _: [0.0]}
    with pytest.warns(tolman.TolmanWarning, match="no policy that keeps the limits"):
        run = tolman.train(PPO, Throttle, steps=1, out=tmp_path, **options)
    assert run.verdict == "loss"
    assert "The policy breaks a limit, and the rule keeps the limits" in capsys.readouterr().err
    assert run.evaluate(6).difference.mean > 0


def test_a_key_that_never_appears_is_an_error(tmp_path):
    with pytest.raises(tolman.TolmanError, match=r"'feul', but in 2,\d+ steps"):
        train(PPO, Throttle, tmp_path, steps=50_000, limits={"feul": 1})


def test_an_episode_without_the_key_had_none_of_that_cost():
    speeds = iter([1.0] + [0.0] * 15)
    result = tolman.evaluate(lambda _: [next(speeds)], Throttle, episodes=4, limits={"rare": 0.3})
    assert (result.means["rare"], result.limit_verdicts) == (0.25, {"rare": "unclear"})


@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
@pytest.mark.parametrize(
    "agent",
    [
        tolman.DQN(hidden=(8,), warmup_steps=50, hold_steps=4, memory="gru", memory_size=4),
        pytest.param(tolman.TRPO(num_envs=1, rollout_steps=20), marks=pytest.mark.slow),
    ],
)
def test_a_run_with_limits_resumes_exactly(agent, tmp_path):
    options = {"steps": 400, "limits": {"cost": (0.001, 0.01)}, "track": {"cost": "max"}}
    whole = train(agent, Tank, tmp_path / "whole", **options)
    stop = lambda progress: progress.steps > 200 and progress.stop()  # noqa: E731
    part = train(agent, Tank, tmp_path / "part", callback=stop, **options)
    tolman.resume(part.path, callback=False, progress=False)
    latest = (leaves(x.actor("latest").policy.params) for x in (whole, part))
    assert all(map(np.array_equal, *latest))
    assert whole.metrics[-1]["most_cost_sum"] == 0.01


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
def test_limits_go_with_a_rule_and_with_data(tmp_path):
    rule, options = lambda _: np.float32([0.2]), {"steps": 2000, "limits": {"fuel": 360}}
    data = tolman.record(rule, Throttle, episodes=50, noise=0.3, costs=["fuel"])
    for number, (agent, more) in enumerate([(PPO, {}), (SAC, {"data": data})]):
        run = train(agent, Throttle, tmp_path / str(number), start_from=rule, **options, **more)
        assert run.evaluate(6).keeps_limits
    with pytest.raises(tolman.TolmanError, match="no such cost"):
        train(SAC, Throttle, tmp_path / "x", data=data, limits={"idle": 1})
    with pytest.raises(tolman.TolmanError, match="limits needs an environment"):
        train("iql", None, tmp_path / "x", data=data, **options)


def test_a_cost_that_is_nan_or_absent_does_not_pass_for_zero(tmp_path):
    class Broken(Throttle):
        def step(self, action):
            *outcome, _ = super().step(action)
            return *outcome, {"fuel": float("nan")}

    with pytest.raises(tolman.TolmanError, match=r"info\['fuel'\] is NaN"):
        train(PPO, Broken, tmp_path / "nan", limits={"fuel": 1})
    with pytest.raises(tolman.TolmanError, match="never had that key"):
        tolman.evaluate(lambda _: [0], Throttle, episodes=1, limits={"feul": 1})
    with pytest.raises(tolman.TolmanError, match="validation environment's info never had"):
        train(PPO, Throttle, tmp_path / "other", steps=1, limits={"idle": 9}, eval_env=Silent)
