"""Runs that are stopped before their first step."""

import pytest

import tolman
from tests.tasks import TINY, Counter, curve, in_process, policy_bytes
from tolman import TolmanError
from tolman.cli import app
from tolman.training.storage.folder import Folder

BRIEF = {"steps": 256, "eval_every": 0, "progress": False}
FUSE = []


class Fused(Counter):
    """Each step burns one piece of `FUSE`. The last is a Ctrl-C."""

    def step(self, action):
        if FUSE and FUSE.pop():
            raise KeyboardInterrupt
        return super().step(action)


def rule(obs):
    return int(obs[0] > 1)


def stop_after(steps, start):
    FUSE[:] = [True] + [False] * steps
    with pytest.raises(KeyboardInterrupt):
        start()


@pytest.mark.filterwarnings("ignore:The clone")
def test_a_run_stopped_in_cloning_resumes_as_if_unbroken(train, tmp_path, capsys):
    out = tmp_path / "a"
    stop_after(30, lambda: train(Fused, start_from=lambda obs: rule(obs), out=out))
    assert "Stopped before the first step. Resume with: tolman resume" in capsys.readouterr().err
    with pytest.raises(TolmanError, match=r"start_from=\.\.\."):
        tolman.resume(out)
    resumed, whole = tolman.resume(out, start_from=rule), train(Fused, start_from=rule)
    assert (policy_bytes(resumed), curve(resumed)) == (policy_bytes(whole), curve(whole))
    assert resumed.config == whole.config
    assert not (out / "unstarted.toml").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The clone")
@pytest.mark.parametrize("steps", [30, 100], ids=["in the first clone", "in the second"])
def test_seeds_stopped_in_cloning_resume_as_if_unbroken(steps, tmp_path):
    def start(name):
        how = {"seeds": 2, "start_from": rule, "out": tmp_path / name, **BRIEF}
        return tolman.train_seeds(tolman.PPO(**TINY), Fused, **how)

    with in_process():
        stop_after(steps, lambda: start("a"))
        resumed = tolman.resume(tmp_path / "a", progress=False)
        assert list(map(policy_bytes, resumed)) == list(map(policy_bytes, start("whole")))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
@pytest.mark.parametrize("total", [["--steps", "200"], ["--time", "8"]], ids=["steps", "race"])
def test_auto_stopped_in_its_trial_resumes_with_its_settings(total, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["train", "auto", f"{__name__}:Fused", *total, "--set", "hidden=[4]"]
    FUSE[:] = [True, False, False]
    assert app(words, standalone_mode=False) == 130
    (out,) = (tmp_path / "runs").iterdir()
    with in_process():
        run = tolman.resume(out, progress=False)
    assert run.steps > 0
    assert run.config["agent"]["hidden"] == [4]


@pytest.mark.filterwarnings("ignore:The clone")
@pytest.mark.parametrize("write", [1, 2], ids=["before its settings", "after its first policy"])
def test_a_run_that_dies_at_its_first_checkpoints_resumes(write, train, tmp_path, monkeypatch):
    save, calls = Folder.save_checkpoint, []

    def dying(folder, steps, content):
        calls.append(steps)
        if len(calls) == write == 2:
            raise SystemExit
        save(folder, steps, content)
        if len(calls) == write:
            raise SystemExit

    monkeypatch.setattr(Folder, "save_checkpoint", dying)
    with pytest.raises(SystemExit):
        train(Counter, start_from=rule, out=tmp_path / "a")
    assert tolman.resume(tmp_path / "a", progress=False).steps >= 256


def test_the_same_command_can_also_be_given_again(train, tmp_path):
    stop_after(0, lambda: train(Fused, start_from=rule, out=tmp_path / "a"))
    with pytest.raises(TolmanError, match="has not taken its first step"):
        tolman.open_run(tmp_path / "a")
    assert train(Counter, out=tmp_path / "a").steps == 256


def test_a_run_does_not_begin_where_it_would_clear_the_users_files(train, tmp_path):
    (notes := tmp_path / "seed-0" / "notes.txt").parent.mkdir()
    notes.write_text("Mine.")
    with pytest.raises(TolmanError, match=r"would overwrite .*seed-0"):
        train(Counter, out=tmp_path)
    assert notes.exists()
