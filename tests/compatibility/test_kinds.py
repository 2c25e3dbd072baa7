import json
from pathlib import Path

import pytest

import tolman
from tests.compatibility import kinds
from tests.compatibility.stored import FOLDER

FOLDERS = sorted(Path(__file__).parent.glob("format-*/kinds"))
RUNS = [x.parent for folder in FOLDERS for x in sorted(folder.glob("*/config.toml"))]
QUICK = [FOLDERS[0] / name for name in ("auto", "limits", "rule", "data")]
"""Each resume compiles its agent, so the others are among the slow tests."""
each_run = pytest.mark.parametrize("run", RUNS, ids=lambda x: x.name)


def expected(path):
    return json.loads(path.with_suffix(".json").read_text())


def test_todays_format_has_a_run_of_each_kind():
    assert {FOLDER / "kinds" / name for name in kinds.RUNS} < set(RUNS)


@each_run
def test_the_latest_and_the_best_policy_decide_as_they_did(run):
    assert kinds.behaviour(run) == pytest.approx(expected(run)["behaviour"], rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    "run",
    [pytest.param(x, id=x.name, marks=() if x in QUICK else pytest.mark.slow) for x in RUNS],
)
# Versions and threads may differ, and such short runs keep no limit and settle no estimate.
@pytest.mark.filterwarnings("ignore:.*(bit for bit|the limits|cannot be trusted)")
def test_a_run_goes_on_as_it_did_in_its_own_release(run, tmp_path):
    before, later = tolman.open_run(run).metrics, kinds.resumed(run, tmp_path / "run")
    assert later.metrics[: len(before)] == before
    interval = {"difference_low", "difference_high"}  # It needs six episodes.
    untrusted = {"eval_return"} if run.name == "table" else set()  # Its log is too thin for one.
    assert later.metrics[-1].keys() >= before[-1].keys() - interval - untrusted
    assert not later.metrics[-1].keys() & untrusted
    assert kinds.counts(later) == expected(run)["resumed"]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda x: x.parent.name)
def test_a_saved_dataset_has_the_same_episodes(folder):
    dataset = folder / "tank-v0"
    assert kinds.contents(tolman.read_episodes(dataset)) == expected(dataset)
