import json
import shutil
from pathlib import Path

import pytest

import tolman
from tests.compatibility.stored import FOLDER, RUNS, STUDY, behaviour, logged_value
from tests.tasks import in_process

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda x: x.name)
each_format_to_resume = pytest.mark.parametrize(
    "folder",
    [pytest.param(x, id=x.name, marks=pytest.mark.slow if x == FOLDER else ()) for x in FORMATS],
)
"""Other tests resume today's format too, so here it is among the slow ones."""
pytestmark = pytest.mark.filterwarnings("ignore:.*bit for bit")  # Versions and threads may differ.


def test_todays_format_has_its_files():
    assert FOLDER in FORMATS


@each_format
def test_stored_policies_and_bandits_decide_as_they_did(folder):
    for name, expected in json.loads((folder / "behaviour.json").read_text()).items():
        assert behaviour(folder / name) == pytest.approx(expected, rel=1e-4, abs=1e-6), name


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(x.parent, id=x.parent.name, marks=pytest.mark.slow if y == FOLDER else ())
        for y in FORMATS
        for x in sorted(y.glob("*/config.toml"))
    ],
)
def test_a_stored_run_goes_on_from_its_checkpoint(run, tmp_path):
    copy, before = shutil.copytree(run, tmp_path / "run"), tolman.open_run(run).metrics
    after = tolman.resume(copy, steps=48, progress=False).metrics
    assert after[: len(before)] == before
    assert (after[-1]["steps"], after[-1]["iteration"]) == (48, 3)


@each_format_to_resume
def test_stored_seeds_go_on(folder, tmp_path):
    copy = shutil.copytree(folder / "seeds", tmp_path / "seeds")
    runs = tolman.resume(copy, steps=48, progress=False)
    assert [run.metrics[-1]["iteration"] for run in runs] == [3, 3]


@each_format_to_resume
def test_a_stored_study_takes_another_trial(folder, tmp_path):
    copy = shutil.copytree(folder / "study", tmp_path / "study")
    with in_process():
        tolman.tune(*RUNS["trpo"], trials=2, out=copy, **STUDY)
    assert sorted(x.name for x in copy.glob("trial-*")) == ["trial-0", "trial-1"]
    first = "trial-0/seed-0/metrics.jsonl"
    assert (copy / first).read_bytes() == (folder / "study" / first).read_bytes()


@each_format
@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")  # It has few rows.
def test_a_stored_decision_log_gives_the_same_estimate(folder):
    expected = json.loads((folder / "log.json").read_text())
    assert logged_value(folder / "log") == pytest.approx(expected)
