import json
from xml.etree import ElementTree

import pytest

import tolman
from benchmarks.bandits.simulation import simulate
from tolman.cli import main

COLUMNS = ["--action", "item", "--reward", "click", "--propensity", "p"]


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.csv").write_text("Item,Click,P\n007,1,0.8\n7,0,0.2\n")
    simulate(800, 0).to_csv("long.csv", index=False)


@pytest.fixture
def run(capsys):
    def run(*words, code=0):
        with pytest.raises(SystemExit) as ended:
            main(["bandit", *words])
        said = capsys.readouterr()
        assert ended.value.code == code, said.err
        return said

    return run


def test_json_is_one_object_with_every_estimate(run):
    said = run("evaluate", "two.csv", *COLUMNS, "--target", "constant:007", "--json")
    found = json.loads(said.out)
    assert (found["rows"], found["effective_sample_size"]) == (2, 1)
    assert list(found["estimates"]) == ["ips", "snips", "dm", "dr"]
    assert all(list(each) == ["value", "low", "high"] for each in found["estimates"].values())
    assert [found["estimates"][name]["value"] for name in ("ips", "snips")] == [0.625, 1]
    assert said.err.count(f"Warning: {found['warnings'][0]}") == 1


def test_what_cannot_be_estimated_is_null(run):
    said = run("evaluate", "two.csv", *COLUMNS, "--target", "constant:8", "--json")
    assert json.loads(said.out)["estimates"]["snips"] == {"value": None, "low": None, "high": None}


def test_the_table_has_the_estimators_asked_for_and_the_log_itself(run):
    options = [
        "--target",
        "constant:007",
        "--estimators",
        "ips",
        "--confidence",
        "0.9",
        "--clip",
        "1",
    ]
    said = run("evaluate", "two.csv", *COLUMNS, *options)
    title, header, ips, logged, summary = said.out.splitlines()
    assert summary == "These estimates cannot compare the target with the logging policy."
    assert title == "constant:007 on 2 rows (effective sample size 1.0)"
    assert "90% low" in header
    assert ips.split()[:2] == ["IPS", "0.5"]
    assert logged.split()[:4] == ["The", "log", "itself", "0.5"]


@pytest.mark.parametrize(
    "context", ["--context age device", "--context age,device", "--context a*e --context device"]
)
def test_fit_writes_a_policy_that_loads_and_can_be_evaluated(context, run):
    said = run("fit", "long.csv", *context.split(), "--out", "new/policy.npz", "--json")
    found = json.loads(said.out)
    assert (found["rows"], found["context"]) == (200, ["age", "device"])
    assert tolman.load("new/policy.npz").act({"age": 20, "device": "phone"}) == "banner"
    said = run("evaluate", "long.csv", "--target", "new/policy.npz", "--estimators", "ips")
    assert "because the policy learned from them: 600." in said.err


def test_a_function_is_compared_with_another_target(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "offer_rules.py").write_text(
        "def mix(row):\n    print(1)\n    return {'007': 0.4, 7: 0.6}\n"
    )
    words = "--target offer_rules:mix --against constant:007 --estimators ips --json"
    found = json.loads(run("evaluate", "two.csv", *COLUMNS, *words.split()).out)
    assert found["against"]["estimates"]["ips"]["value"] == 0.625
    assert found["difference"]["value"] == 0.25 - 0.625


def test_one_policy_is_judged_from_anothers_log_beside_what_it_earned(run):
    said = run(
        "evaluate", "two.csv", *COLUMNS, "--target", "frequencies:two.csv", "--estimators", "ips"
    )
    assert said.out.splitlines()[3].split()[:6] == ["Observed", "in", "its", "own", "log", "0.5"]


def test_fit_takes_items_and_the_latest_rows_and_evaluate_lets_it_explore(run, tmp_path):
    (tmp_path / "items.csv").write_text("action,cost\n007,1\nbanner,2\ncoupon,3\nvideo,4\nnew,2\n")
    words = "long.csv --items items.csv --split latest --time age --refit --epsilon 1 --out p.npz"
    assert "among 5 actions" in run("fit", *words.split()).err
    simulate(800, 1).to_csv("later.csv", index=False)
    words = "later.csv --target p.npz --explore --estimators ips"
    assert "20% of the target's choices" in run("evaluate", *words.split()).err


def test_a_log_may_follow_a_context(run):
    said = run("evaluate", "--context", "age", "long.csv", "--target", "uniform", "--json")
    assert json.loads(said.out)["rows"] == 800


def test_reading_flags_cure_what_their_messages_name(run, tmp_path):
    (tmp_path / "de.csv").write_bytes("item;click;p\nä;1;0,8\nb;1.000;0,2\n".encode("cp1252"))
    words = ["evaluate", "de.csv", *COLUMNS, "--target", "constant:ä", "--json"]
    for cure in ["--encoding", "cp1252"], ["--decimal-comma"]:
        assert " ".join(cure) in run(*words, code=2).err
        words += cure
    assert json.loads(run(*words).out)["estimates"]["ips"]["value"] == 0.625


def test_names_stay_text_in_the_terminal_and_the_picture(run, tmp_path):
    target = "constant:$\\bad{$[red]<b>\x1b[2J"
    said = run("evaluate", "two.csv", *COLUMNS, "--target", target, "--plot", "intervals.svg")
    assert "$\\bad{$[red]<b>\\x1b[2J" in said.out
    assert "\x1b" not in said.out + said.err
    assert ElementTree.parse(tmp_path / "intervals.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate two.csv --target uniform", "has no column 'action'. Choose from: Item, Click"),
        ("evaluate long.csv --target uniform --plot x.bmp", "Give a file ending in .png"),
        ("evaluate long.csv --target long.csv", "is not a Tolman bandit file"),
        ("evaluate long.csv --target constnt:a", "with one of 'constant:'"),
        ("fit long.csv --out p.npz --time age", "Give it with --split latest"),
        ("fit long.csv --out p.npz --reward-range 2 3", "the log's rewards run from 0 to 1"),
        ("evaluate long.csv --target uniform --repeats first", "are for a DecisionLog"),
        ("fit long.csv --out long.csv", "Give a file ending in .npz"),
        ("fit long.csv --out p.npz --held-out 25", "held_out is 25"),
    ],
)
def test_a_mistake_exits_2_and_touches_nothing(words, message, run, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    said = run(*words.split(), code=2)
    assert message in said.err
    assert said.out == ""
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
