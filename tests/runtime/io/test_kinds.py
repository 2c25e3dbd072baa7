import shutil

import numpy as np
import pandas as pd
import pytest

import tolman
from tests.compatibility.stored import RELEASED
from tests.tasks import Counter
from tolman import TolmanError
from tolman.cli import app


@pytest.fixture
def run(tmp_path):
    return tolman.open_run(shutil.copytree(RELEASED / "dqn", tmp_path / "run"))


def assert_kept(path, write):
    before = path.read_bytes()
    with pytest.raises(TolmanError, match="so it was not replaced"):
        write(path)
    assert path.read_bytes() == before


def command(*words):
    return lambda path: app([*map(str, words), str(path)], standalone_mode=False)


def test_an_export_replaces_only_an_earlier_export(run, tmp_path):
    np.savez(own := tmp_path / "measurements.npz", level=[1, 2])
    bandit = shutil.copyfile(RELEASED / "LinUCB.npz", tmp_path / "bandit.npz")
    for path in own, bandit, run.path / "policy.npz", *run.path.glob("checkpoints/*"):
        assert_kept(path, run.export)
    (earlier := tmp_path / "policy.npz").touch(0o600)
    assert run.export(run.export(earlier)) == earlier
    assert earlier.stat().st_mode & 0o077 == 0


def test_an_online_bandit_and_a_fitted_policy_do_not_replace_each_other(tmp_path):
    online, fitted = (
        shutil.copyfile(RELEASED / name, tmp_path / name) for name in ("LinUCB.npz", "fitted.npz")
    )
    assert_kept(fitted, tolman.load(online).save)
    assert_kept(online, tolman.load(fitted).save)
    assert_kept(online, command("bandit", "fit", RELEASED / "log", "--out"))
    for path in online, fitted:
        tolman.load(path).save(path)


@pytest.mark.parametrize("name", ["steps.csv", "steps.parquet"])
def test_a_trace_replaces_only_a_trace(name, tmp_path):
    result, path = tolman.evaluate(lambda obs: 0, Counter, episodes=1, trace=True), tmp_path / name
    log = pd.DataFrame({"episode": [0], "step": [0], "level": [1.5], "reward": [2]})
    getattr(log, f"to_{path.suffix[1:]}")(path, index=False)
    assert_kept(path, result.save_trace)
    path.unlink()
    for _ in range(2):
        result.save_trace(path)


def test_the_rivals_trace_spares_a_neighbouring_file(run, tmp_path):
    (neighbour := tmp_path / "day-against.csv").write_text("who,score\nus,3\n")
    evaluate = command("eval", run.path, "--against", run.path, "--trace")
    assert_kept(neighbour, lambda _: evaluate(tmp_path / "day.csv"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("photo.png", ["plot", "--out"]),
        ("paper.pdf", ["plot", "--out"]),
        ("index.html", ["compare", "--html"]),
        ("holiday.mp4", ["video", "--out"]),
    ],
)
@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
def test_a_picture_or_a_page_of_the_users_own_is_kept(name, words, run, tmp_path):
    (path := tmp_path / name).write_text("The only copy.")
    seeds = RELEASED / "study" / "start" if words[0] == "compare" else run.path
    assert_kept(path, command(words[0], seeds, words[1]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.pdf", "a.html", "a.onnx", "a.mp4", "a.gif"])
def test_each_kind_of_output_can_be_written_again(name, run, tmp_path):
    verbs = {"a.onnx": "export", "a.mp4": "video", "a.gif": "video"}
    write = command(verbs.get(name, "plot"), run.path, "--html" if name == "a.html" else "--out")
    for _ in range(2):
        write(tmp_path / name)
    (tmp_path / name).write_text("The only copy.")
    assert_kept(tmp_path / name, write)
