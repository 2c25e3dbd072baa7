import sys

import pytest

from benchmarks import process, store
from benchmarks.untuned import __main__ as runner
from benchmarks.untuned import baselines, runs
from benchmarks.untuned.tasks import TASKS, Published


@pytest.fixture
def started(monkeypatch):
    """The runs that began. Each scores a tenth of its seed, but the arm's seed 2 fails."""
    found = []

    def carry_out(job, peers):
        found.append((job.env, job.seed))
        if found[-1] == ("arm", 2):
            raise process.CommandError("it broke")
        saved = baselines.load(job.env)
        mean = saved["trivial"] + job.seed / 10 * (saved["reference"] - saved["trivial"])
        return {**runs.request(job), "mean_return": mean, "cpu_seconds": 9, "env_cpu_seconds": 1}

    monkeypatch.setattr(runs, "carry_out", carry_out)
    return found


@pytest.fixture
def run(monkeypatch, tmp_path):
    def call(words):
        monkeypatch.setattr(sys, "argv", ["untuned", *words.split(), "--results", str(tmp_path)])
        runner.main()

    return call


def test_a_failure_spares_the_other_runs_and_only_it_is_run_again(started, run, capsys):
    for _ in range(2):
        with pytest.raises(SystemExit, match="1 of 6 runs failed"):
            run("arm inventory --seeds 1 2 9")
    assert started[6:] == [("arm", 2)]
    printed = capsys.readouterr().out
    assert "| arm | 0.10 | - | 0.90 | - | - | - | - |" in printed
    assert "| inventory | 0.10 | 0.20 | 0.90 | 0.20 | 0.40 | 9 | 1 |" in printed


def test_a_label_cannot_mix_runs_with_different_settings(started, run, tmp_path, capsys):
    run("inventory --label wide --set hidden=[8,8] --set memory=gru")
    saved = store.load(tmp_path / "untuned" / "wide" / "inventory" / "seed-100.json")
    assert saved["set"] == {"hidden": [8, 8], "memory": "gru"}
    with pytest.raises(SystemExit):
        run("inventory --label wide --set hidden=[9,9]")
    assert "choose another --label" in capsys.readouterr().err
    assert started == [("inventory", seed) for seed in (100, 101, 102)]


@pytest.mark.parametrize("name", TASKS)
def test_a_saved_baseline_belongs_to_todays_task(name):
    task, saved = TASKS[name], baselines.load(name)
    assert saved["episodes"] == task.episodes
    assert saved["trivial"] < saved["reference"]
    if isinstance(task.reference, Published):
        assert Published(saved["reference"], saved["source"]) == task.reference
