import json
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.cli.test_commands import SETTINGS, command  # noqa: F401

ENV, ALWAYS, LATE = (f"tests.markets:{name}" for name in ("Market", "always", "late"))


@pytest.fixture
def run(command):  # noqa: F811
    Path("prices.csv").write_text("price\n" + "\n".join("123456"))
    return command


def test_eval_plays_a_rule_against_another_and_writes_traces_and_a_picture(run):
    words = "eval", ALWAYS, "--env", ENV, "--against", LATE, "--scenarios", "prices.csv"
    result = run(*words, "--track", "time=min", "--track", "time=max", "--json")
    assert (result["difference"]["mean"], result["difference"]["verdict"]) == (7, "win")
    assert result["means"]["time_max"] == 4
    text = run(
        *words, "--track=time=max", "--trace", "t.parquet", "--plot", "t.svg", "--plot-key=time"
    )
    assert "mean of each episode's maximum" in text
    assert "A win" in text
    sums = [
        sum(pyarrow.parquet.read_table(x)["reward"].to_pylist())
        for x in ("t.parquet", "t-against.parquet")
    ]
    assert sums == [84, 42]
    assert "other rule, return 2" in Path("t.svg").read_text()


def test_eval_names_what_is_missing(run):
    assert "--env" in run("eval", ALWAYS, code=2)
    assert ".parquet" in run("eval", ALWAYS, "--env", ENV, "--trace", "t.xlsx", code=2)
    assert "track it" in run("eval", ALWAYS, "--env", ENV, "--plot=a.png", "--plot-key=tim", code=2)


def test_train_compare_and_plot_take_a_rule(run):
    Path("run.toml").write_text(
        f'against = "{LATE}"\nscenarios = "prices.csv"\ntrack.time = ["max"]'
    )
    trained = run("train", "ppo", ENV, "--steps=64", *SETTINGS, "--config=run.toml", "--out=a")
    assert "against 7" in trained
    Path("prices.csv").unlink()  # The run has its own copy.
    (judged,) = run("compare", "a", "--against", ALWAYS, "--json")["against"]
    assert judged["against_mean"] == 14
    assert judged["difference"]["mean"] == pytest.approx(judged["mean"] - 14)
    assert (
        judged["mean"]
        == json.loads(Path("a/metrics.jsonl").read_text().splitlines()[-1])["eval_return"]
    )
    run("plot", "a", "--against", ALWAYS, "--metric=eval_time_max", "--out", "a.svg")
    picture = Path("a.svg").read_text()
    assert "mean of each episode's maximum" in picture
    assert "the player to beat, on the" in picture
