import json

import gymnasium
import numpy as np
import pytest

import tolman
from tests.markets import Market, always, late, never
from tests.tasks import Counter, Days, curve, policy_bytes, vector_of

PRICES = [{"price": x} for x in (3, 1, 2)]


class Reading(Counter):
    def reset(self, *, seed=None, options=None):
        self.options = {**(options or {})}
        return super().reset(seed=seed)


def test_the_rule_plays_the_same_episodes():
    result = tolman.evaluate(always, Market, episodes=8, against="tests.markets:late")
    assert len(set(result.returns)) == 8
    assert result.against.returns == pytest.approx(np.array(result.returns) / 2)
    assert result.difference.mean == pytest.approx(result.mean_return / 2)
    assert "A win: the rule beats the other rule." in repr(result)


def test_each_player_gets_a_new_copy_of_an_environment_that_counts_its_resets():
    result = tolman.evaluate(always, Days, episodes=3, against=never)
    assert result.returns == result.against.returns == [0, 1, 2]


def test_episodes_that_ignore_their_seed_are_reported():
    prices = iter(range(100))

    class Unseeded(Market):
        def reset(self, *, seed=None, options=None):
            return super().reset(options={"price": next(prices)})

    with pytest.warns(tolman.TolmanWarning, match="did not get the same episodes"):
        tolman.evaluate(always, Unseeded, episodes=2, against=always)


def test_each_scenario_is_played_once_in_order_and_is_not_changed():
    class Popping(Market):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed, options={"price": options.pop("price")})

    result = tolman.evaluate(always, Popping, scenarios=PRICES, against=late)
    assert (result.returns, result.against.returns) == ([12, 4, 8], [6, 2, 4])


@pytest.mark.parametrize(
    "text",
    ["price,x\n3,\n1.5,\n", "\ufeffMy prices\r\n\r\n price ;x\r\n3;\r\n;\r\n1.5;\r\n"],
    ids=["plain", "spreadsheet"],
)
@pytest.mark.filterwarnings("ignore:Lines")
def test_scenarios_are_the_rows_of_a_table(text, tmp_path):
    (file := tmp_path / "prices.csv").write_text(text, "utf-8", newline="")
    assert tolman.evaluate(always, Market, scenarios=file).returns == [12, 6]


def test_an_option_that_the_environment_never_reads_is_refused():
    with pytest.raises(tolman.TolmanError, match="never read 'prize'"):
        tolman.evaluate(always, Market, scenarios=[{"price": 1}, {"prize": 3}])


def test_an_option_may_be_read_late_and_in_only_some_scenarios():
    class Late(Market):
        def reset(self, *, seed=None, options=None):
            self.options = options
            return super().reset(seed=seed, options=options)

        def step(self, action):
            if self.time == 3 and self.price == 2:
                self.price = self.options["last"]
            return super().step(action)

    scenarios = [{"price": price, "last": 9} for price in (1, 2)]
    assert tolman.evaluate(always, Late, scenarios=scenarios).returns == [4, 15]


@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        (Market, {"scenarios": []}, "give from 1"),
        (Market, {"scenarios": {"price": [1]}}, "a list of the options"),
        (Market, {"scenarios": PRICES, "episodes": 100}, "Leave episodes out"),
        (Market, {"against": 3}, "Cannot evaluate 3"),
        ("tolman/CartPole-v1", {"scenarios": PRICES}, "a JAX environment"),
        (vector_of(Market, "NextStep"), {"scenarios": PRICES}, "a reset of its own"),
        (Market, {"track": {"time": ["min", "mx"]}}, "has 'mx'; give"),
        (Market, {"track": {"time": ["min"], "time_min": "sum"}}, "named 'time_min'"),
    ],
)
def test_mistakes_are_named(env, options, words):
    with pytest.raises(tolman.TolmanError, match=words):
        tolman.evaluate(always, env, **options)


def test_one_key_is_reduced_in_several_ways_and_each_is_explained():
    result = tolman.evaluate(always, Counter, episodes=2, track={"time": ["min", "sum"]})
    assert result.tracked == {"time_min": [1, 1], "time_sum": [10, 10]}
    assert "time_min 1 (mean of each episode's minimum)" in repr(result)


def test_a_trace_has_a_row_for_each_step_with_what_the_player_saw():
    track = {"action": "sum", "time": "max"}
    result = tolman.evaluate(late, Market, scenarios=PRICES[:2], track=track, trace=True)
    trace = {name: x.tolist() for name, x in result.trace.items()}
    assert trace["episode"] == [0] * 4 + [1] * 4
    assert trace["step"] == trace["observation[0]"] == [0, 1, 2, 3] * 2
    assert trace["action"] == trace["info.action"] == [0, 0, 1, 1] * 2
    assert trace["reward"] == [0, 0, 3, 3, 0, 0, 1, 1]
    assert trace["time"] == [1, 2, 3, 4] * 2


def test_a_trace_of_episodes_played_side_by_side_keeps_them_apart(train):
    result = train("CartPole-v1").evaluate(20, trace=True)
    assert np.bincount(result.trace["episode"]).tolist() == result.lengths
    starts = [result.trace[f"observation[{i}]"][result.trace["step"] == 0] for i in range(4)]
    assert abs(np.array(starts)).max() <= 0.05


def test_a_trace_names_nested_parts_and_its_headings_are_no_formulas(tmp_path):
    def nested():
        space = gymnasium.spaces.Dict(day=gymnasium.spaces.Discrete(9, start=5))
        env = gymnasium.wrappers.TransformObservation(
            Counter(), lambda x: {"day": 5 + int(x[0])}, space
        )
        env.step = lambda a, step=env.step: (*step(a)[:4], {"=cost": 2.0})
        return env

    result = tolman.evaluate(never, nested, episodes=1, track={"=cost": "sum"}, trace=True)
    result.save_trace(tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert lines[:2] == ["episode,step,reward,observation.day,action,'=cost", "0,0,1.0,5,0,2.0"]


def test_a_run_is_judged_on_its_scenarios_at_each_evaluation_and_resumes_exactly(train, tmp_path):
    options = {"eval_every": 128, "scenarios": PRICES, "track": {"time": ("min", "max")}}
    whole = train(Market, against=late, best_by="-time_max", **options)
    rows = [row for row in whole.metrics if "eval_return" in row]
    assert [(x["against_return"], x["eval_time_min"]) for x in rows] == [(4, 1)] * 2
    assert [x["difference"] for x in rows] == pytest.approx([x["eval_return"] - 4 for x in rows])
    trial, rule, play_off = 12, 12, 2 * 12
    assert whole.evaluation_steps == trial + 2 * 12 + rule + play_off
    assert tolman.open_run(whole.path).evaluate().against.returns == [6, 2, 4]

    def stop(progress):
        return progress.steps == 192 and 1 / 0

    with pytest.raises(ZeroDivisionError):
        train(
            Market,
            against=lambda x: late(x),
            best_by="-time_max",
            **options,
            callback=stop,
            out=tmp_path / "a",
        )
    with pytest.raises(tolman.TolmanError, match="as against="):
        tolman.resume(tmp_path / "a", callback=False)
    resumed = tolman.resume(tmp_path / "a", against=late, callback=lambda _: None, progress=False)
    assert (policy_bytes(resumed), curve(resumed)) == (policy_bytes(whole), curve(whole))
    other = train(Counter, eval_every=256, eval_env=Reading, scenarios=[{"at": (1, None)}])
    assert tolman.open_run(other.path).stored.training_options().scenarios == ({"at": (1, None)},)
    assert "against_return" not in json.dumps(other.metrics)


@pytest.mark.slow
def test_workers_play_the_same_scenarios(train):
    run = train(Market, eval_every=256, scenarios=PRICES, against=late, workers=2)
    assert run.metrics[-1]["against_return"] == 4
    with pytest.raises(tolman.TolmanError, match="never read 'prize'"):
        train(Market, eval_every=256, scenarios=[{"prize": 3}], workers=2)
