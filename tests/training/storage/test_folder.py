import errno
import os
import shutil
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import tolman
from tests.tasks import Counter, curve, policy_bytes
from tolman import TolmanError, TolmanWarning
from tolman.cli import main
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
            tolman.resume(tmp_path / "a", callback=False)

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
    assert counters.keys() - {field.name for field in fields(Counters)} == {
        "best"
    }  # A finalist now.


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ('not read\n{"steps": 1}\n{"steps": 2}\n\n{"steps": 3', 2),
        (f'{{"steps": 4, "long": "{"x" * 100_000}"}}\n', 4),
        ('{"steps": 5', 0),
        ("", 0),
    ],
    ids=range(4),
)
def test_a_runs_steps_come_from_the_end_of_its_metrics_alone(tmp_path, text, steps):
    (tmp_path / "config.toml").touch()
    (tmp_path / "metrics.jsonl").write_text(text)
    assert tolman.open_run(tmp_path).steps == steps


def test_a_reader_that_holds_the_policy_does_not_stop_the_run(train, tmp_path, monkeypatch):
    def replace_as_on_windows(source, target, replace=os.replace):
        if Path(target).name == "policy.npz" and Path(target).exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    expected = train("CartPole-v1", steps=128)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_as_on_windows)
        with pytest.warns(TolmanWarning, match="newer policy is policy.new.npz"):
            run = train("CartPole-v1", steps=128, checkpoint_every=0)
    for actor in run.actor(), tolman.load(run.path):
        np.testing.assert_equal(actor.policy.params, expected.actor().policy.params)
    with pytest.warns(TolmanWarning, match="already taken"):
        tolman.resume(run.path)
    assert policy_bytes(run) == policy_bytes(expected)
    assert not (run.path / "policy.new.npz").exists()


def test_on_a_full_disk_the_older_checkpoint_makes_room_for_a_new_one(tmp_path, monkeypatch):
    def save_if_there_is_room(file, savez=np.savez, **arrays):
        if len(list(tmp_path.glob("checkpoints/step-*"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", save_if_there_is_room)
    for steps in 1, 2, 3:
        Folder(tmp_path).save_checkpoint(steps, None)
    assert sorted(x.stem[-1] for x in tmp_path.glob("checkpoints/*")) == ["2", "3"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_a_folder_whose_name_is_not_utf8_is_drawn_printed_and_started_from(train, tmp_path, capsys):
    run = train(Counter, steps=64, out=tmp_path / os.fsdecode(b"caf\xe9"), tensorboard=True)
    assert (run.path / "curve.png").exists()
    assert train(Counter, steps=64, start_from=run.path).steps == 64
    for words in ["resume"], ["plot", "--metric=kl", f"--out={tmp_path / 'plot.png'}"]:
        with pytest.raises(SystemExit, match="0"):
            main([*words, str(run.path)])
    assert r"caf\udce9: 64 steps" in capsys.readouterr().out
