import json
from html.parser import HTMLParser

import numpy as np
import pytest
import tomli_w

import tolman
from tests.tasks import Counter, Still
from tolman.cli import main
from tolman.judging.naming import OBJECT


@pytest.fixture
def group(tmp_path):
    """A folder of seeds whose last evaluations are `scores`."""

    def group(name, scores, env="CartPole-v1", steps=100, **agent):
        for seed, score in enumerate(scores):
            (folder := tmp_path / name / f"seed-{seed}").mkdir(parents=True)
            table = {"algorithm": "ppo", "env": env, "steps": 100, "seed": seed, "agent": agent}
            (folder / "config.toml").write_text(tomli_w.dumps(table))
            rows = [
                {"steps": at, "seconds": at / 7, "eval_return": score * at / steps, "kl": 0.1}
                for at in (steps // 2, steps)
            ]
            (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in rows))
        return tmp_path / name

    return group


def test_a_comparison_gives_the_statistics_and_only_the_settings_that_differ(group):
    first = group("a", [1, 2, 3, 4, 5], gamma=0.9, epochs=4)
    found = tolman.compare(first, group("b", [6, 7, 8, 9, 100], gamma=0.99, epochs=4))
    assert [row["iqm"]["value"] for row in found.rows] == [3, 8]
    assert [row["settings"] for row in found.rows] == [{"gamma": 0.9}, {"gamma": 0.99}]
    assert found.rows[1]["improvement"] == pytest.approx(
        {"value": 1, "low": 0.511, "high": 1}, abs=1e-3
    )
    assert found.warnings == []
    assert tolman.compare(*first.iterdir()).rows[0]["runs"] == 5


def test_few_seeds_and_overlap_are_warned_of_and_live_runs_set_the_step_of_all(group):
    live = group("live", [1, 4], steps=50)
    with (live / "seed-0" / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 60, "eval_ret')
    done = group("done", [2, 3])
    found = tolman.compare(done, live)
    for words in ("Too few seeds", "no clear difference", "2 unfinished", "step 50"):
        assert words in " ".join(found.warnings)
    assert [row["scores"]["CartPole-v1"] for row in found.rows] == [[1, 1.5], [1, 4]]
    later = tolman.compare(done, live, steps=100)
    assert later.rows[0]["scores"] == {"CartPole-v1": [2, 3]}
    assert "50 to 100 steps" in " ".join(later.warnings)


def test_a_run_with_a_budget_of_time_is_unfinished_until_that_is_used(group):
    done, timed = group("done", [2, 3]), group("timed", [1, 4], steps=70)  # It took 10 seconds.
    for seconds, scores in ((10, [2, 3]), (60, [1, 1.5])):
        for seed, path in enumerate(sorted(timed.glob("*/config.toml"))):
            table = {"algorithm": "ppo", "env": "CartPole-v1", "time": seconds, "seed": seed}
            path.write_text(tomli_w.dumps(table))
        assert tolman.compare(done, timed).rows[0]["scores"] == {"CartPole-v1": scores}


def test_copies_of_one_seed_count_once(group, tmp_path):
    seeds = [*group("a", [1, 2]).iterdir(), *group("b", [1, 2]).iterdir()]
    runs = [seed.rename(tmp_path / f"run-{number}") for number, seed in enumerate(seeds)]
    with pytest.warns(tolman.TolmanWarning, match="same settings and seed"):
        (row,) = tolman.compare(*runs).rows
    assert row["runs"] == 2
    assert np.isnan(row["iqm"]["low"])


def test_runs_that_may_differ_in_a_withheld_value_are_no_copies(group):
    withheld = {OBJECT: "secret", "shown": "***"}
    runs = [group(name, [score], key=withheld) for name, score in (("a", 1), ("b", 5))]
    runs = [(x / "seed-0").rename(x.with_suffix(".run")) for x in runs]
    assert [row["iqm"]["value"] for row in tolman.compare(*runs).rows] == [1, 5]


def test_suites_are_compared_task_by_task_on_one_scale(group, tmp_path):
    for name, small, large in (("a", [0, 1], [0, 1000]), ("b", [3, 4], [3000, 4000])):
        group(f"{name}/x", small, env="Small-v0")
        group(f"{name}/y", large, env="Large-v0")
    found = tolman.compare(tmp_path / "a", tmp_path / "b")
    assert [row["iqm"]["value"] for row in found.rows] == [0.125, 0.875]


def test_what_cannot_be_compared_is_named(group, tmp_path):
    first = group("a", [1, 2])
    with pytest.raises(tolman.TolmanError, match=r"CartPole-v1, and .*b on Acrobot-v1"):
        tolman.compare(first, group("b", [1, 2], env="Acrobot-v1"))
    with pytest.raises(tolman.TolmanError, match="Did you mean 'eval_return'"):
        tolman.compare(first, metric="eval_retrun")
    with pytest.raises(tolman.TolmanError, match="holds no run"):
        tolman.compare(first, tmp_path / "missing")


def test_markup_in_names_and_settings_stays_text_in_the_page_and_the_terminal(
    group, tmp_path, capsys, monkeypatch
):
    name, page, seen = "<img src=x onerror=alert(1)> $\\bad{$ [red]&amp;", tmp_path / "r.html", []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    group("a", [1, 2], note="plain"), group(name, [3, 4], note="</td><script>x</script>")
    with pytest.raises(SystemExit, match="0"):
        main(["compare", "a", name, "--html", str(page)])
    assert name in capsys.readouterr().out
    parser, texts = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: seen.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page.read_text())
    assert {name, "</td><script>x</script>"} <= set(texts)
    assert not {"script", "link"} & {tag for tag, _ in seen}
    assert [x["src"][:15] for tag, x in seen if tag == "img"] == ["data:image/png;"] * 3


def test_a_plot_takes_its_format_from_its_name(group, tmp_path, capsys):
    words = ["plot", str(group("a", [1, 2])), "--metric=kl", "--out"]
    with pytest.raises(SystemExit, match="0"):
        main([*words, str(tmp_path / "plot.PDF")])
    assert (tmp_path / "plot.PDF").read_bytes().startswith(b"%PDF")
    with pytest.raises(SystemExit, match="2"):
        main([*words, str(tmp_path / "plot.bmp")])
    assert "ending in .png or .svg or .pdf" in capsys.readouterr().err


def test_a_band_runs_from_the_lowest_seed_to_the_highest_and_holds_a_short_ones_last_value():
    from tolman.charts.bands import band_chart

    curves = [np.array([[0, 0], [2, 4], [4, 8]]), np.array([[0, 2], [2, 2]])]
    (axes,) = band_chart({"return": [curves]}, ["a"], "steps", {}, {}).axes
    assert axes.lines[0].get_xydata().tolist() == [[0, 1], [2, 3], [4, 5]]
    corners = set(map(tuple, axes.collections[0].get_paths()[0].vertices.tolist()))
    assert corners == {(0, 0), (0, 2), (2, 2), (2, 4), (4, 2), (4, 8)}


def test_runs_named_one_by_one_are_a_group_unless_their_environment_objects_differ(train):
    envs = [lambda: Counter(), lambda: Counter(), lambda: Still()]
    runs = [train(env, seed=seed, steps=64) for seed, env in enumerate(envs)]
    assert [row["runs"] for row in tolman.compare(*runs[:2]).rows] == [2]
    with pytest.raises(tolman.TolmanError, match=r"on Counter, and .* on Still"):
        tolman.compare(*runs)


def test_a_setting_that_older_runs_lack_is_no_difference(group):
    old = group("old", [1, 2], gamma=0.9, kfac={"damping": 0.1})
    new = group("new", [3, 4], gamma=0.9, kfac={"damping": 0.1, "newer": 2}, newest=True)
    for path in new.glob("*/config.toml"):
        path.write_text(f"devices = 1\n{path.read_text()}")
    assert [row["settings"] for row in tolman.compare(old, new).rows] == [{}, {}]
    other = group("other", [5], gamma=0.9, kfac={"damping": 0.1, "newer": 2}, newest=False)
    one_by_one = tolman.compare(old / "seed-0", old / "seed-1", new, other).rows
    assert [row["settings"] for row in one_by_one] == [{}, {"newest": True}, {"newest": False}]


def test_a_minus_sign_in_the_metric_or_in_best_by_prefers_the_lower_score(group):
    dear, cheap = group("dear", [6, 7]), group("cheap", [1, 2])
    assert tolman.compare(dear, cheap).rows[1]["improvement"]["value"] == 0
    results = [tolman.compare(dear, cheap, metric=x) for x in ("-eval_return", "-return")]
    for path in dear.parent.glob("*/*/config.toml"):
        path.write_text(f'best_by = "-return"\n{path.read_text()}')
    results += [tolman.compare(dear, cheap, metric=x) for x in (None, "eval_return")]
    for found in results:
        assert (found.metric, found.lower_is_better) == ("eval_return", True)
        assert (found.rows[1]["iqm"]["value"], found.rows[1]["improvement"]["value"]) == (1.5, 1)
