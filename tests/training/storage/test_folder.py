import os
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

import tolman
from tests.tasks import Counter, curve, policy_bytes
from tolman import TolmanError, TolmanWarning
from tolman.training.state import Counters
from tolman.training.storage.folder import Folder


def test_the_resume_command_suits_cmd_as_well_as_a_posix_shell():
    for name, word in {"runs/a": "runs/a", "Jo's runs": '"Jo\'s runs"', "$a b": "'$a b'"}.items():
        assert Folder(name).resume_command == f"tolman resume {word}"


def test_a_damaged_checkpoint_falls_back_and_no_row_repeats(train):
    run = train("CartPole-v1", checkpoint_every=0)
    before = policy_bytes(run), curve(run)
    max((run.path / "checkpoints").iterdir()).write_bytes(b"torn")
    with pytest.warns(TolmanWarning, match="checkpoint before it"):
        tolman.resume(run.path, progress=False)
    assert (policy_bytes(run), curve(run)) == before


def test_a_run_is_never_overwritten_or_trained_twice_at_once(train, tmp_path):
    def intrude(_):
        with pytest.raises(TolmanError, match="Another process"):
            tolman.resume(tmp_path / "a")

    run = train(Counter, out=tmp_path / "a", callback=intrude)
    before = policy_bytes(run)
    with pytest.raises(TolmanError, match="tolman resume"):
        train(Counter, out=run.path, seed=1)
    assert policy_bytes(run) == before


def test_without_out_runs_are_numbered_and_a_refused_one_leaves_nothing(
    train, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TolmanError, match="validation environment"):
        train(Counter, out=None, eval_env="Acrobot-v1", eval_every=10)
    names = [str(train(Counter, out=None).path) for _ in range(2)]
    assert names == ["runs/ppo-Counter-1", "runs/ppo-Counter-2"]


@pytest.mark.parametrize("out", ["runs/ppo-wander-1", None])
def test_an_environment_that_changes_directory_does_not_move_its_run(
    train, tmp_path, monkeypatch, out
):
    def wander():
        os.chdir(tmp_path / "models")
        return Counter()

    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    run = train(wander, steps=64, out=out)
    assert run.path == tmp_path / "runs/ppo-wander-1"
    os.chdir(tmp_path)
    run = tolman.resume("runs/ppo-wander-1", env=wander, steps=128, progress=False)
    assert tolman.open_run(run.path).steps == 128
    (tmp_path / "models").rmdir()
    assert run.path == tmp_path / "runs/ppo-wander-1"


def test_a_run_without_its_checkpoints_is_not_started_again(train):
    run = train(Counter)
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(TolmanError, match="lost its checkpoints"):
        tolman.resume(run.path, steps=512)
    assert run.steps == 256


def test_the_counters_of_a_first_format_checkpoint_are_read_under_todays_names():
    folder = Folder(Path(__file__).parents[2] / "compatibility/format-1/ppo")
    counters = folder.load_checkpoint().content["counters"]
    assert (counters["reported_steps"], counters["unreported"]) == (32, None)
    assert not counters.keys() - {field.name for field in fields(Counters)}
