import io
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import tolman
from tests.compatibility.stored import RELEASED
from tolman.runtime.io.files import read_file, write_file


@pytest.mark.slow
def test_a_checkpoint_over_two_gibibytes_saves_and_loads(tmp_path):
    replay, path = np.zeros(2**31 + 8, np.uint8), tmp_path / "large.npz"
    replay[-1] = 7
    write_file(path, "checkpoint", {"replay": replay, "after": np.arange(3)})
    content = read_file(path, "checkpoint")[1]
    path.unlink()
    assert (len(content["replay"]), content["replay"][-1]) == (len(replay), 7)
    assert content["after"].tolist() == [0, 1, 2]


def test_an_array_that_declares_more_than_it_holds_is_refused(tmp_path):
    write_file(tmp_path / "a.npz", "policy", {"x": {"$array": "huge"}})
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(declared := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("huge.npy", declared.getvalue())
    with pytest.raises(tolman.TolmanError, match="not what it holds"):
        tolman.load(tmp_path / "a.npz")


def test_files_need_no_lzma_and_one_that_does_is_refused(tmp_path):
    script = "import sys; sys.modules['_lzma'] = None; import tolman; tolman.load(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, RELEASED / "LinUCB.npz"], check=True)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("header.npy", b"")
    with pytest.raises(tolman.TolmanError, match="NumPy never writes"):
        tolman.load(tmp_path / "a.npz")


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    with pytest.raises(tolman.TolmanError, match=r"no file .*nosuchuser"):
        tolman.load("~nosuchuser/x")


def test_a_header_past_its_limit_is_refused(tmp_path):
    with pytest.raises(tolman.TolmanError, match="could not be read"):
        write_file(tmp_path / "a.npz", "policy", "x" * 2**24)
    assert not list(tmp_path.iterdir())
    np.savez(tmp_path / "a.npz", header=np.array(b" " * 2**24))
    with pytest.raises(tolman.TolmanError, match="16 MiB"):
        tolman.load(tmp_path / "a.npz")


def test_a_checkpoint_with_a_large_header_can_be_read(tmp_path):
    write_file(tmp_path / "a.npz", "checkpoint", {"state": "x" * 2**24})
    assert len(read_file(tmp_path / "a.npz", "checkpoint")[1]["state"]) == 2**24


def test_a_checkpoints_replay_is_not_copied_into_memory_and_is_still_checked(tmp_path):
    replay, path = np.arange(5_000_000, dtype=np.float32).reshape(1000, -1), tmp_path / "a.npz"
    write_file(path, "checkpoint", {"before": np.arange(3), "replay": replay})
    tracemalloc.start()
    found = read_file(path, "checkpoint")[1]["replay"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < replay.nbytes / 4
    assert np.array_equal(found, replay)
    del found
    with path.open("r+b") as file:
        file.seek(replay.nbytes // 2)
        file.write(b"damage")
    with pytest.raises(tolman.TolmanError, match="damaged"):
        read_file(path, "checkpoint")


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("memory_size", 10**12, "memory_size"),
        ("frame_stack", 3, "damaged"),
        ("head", "x", "damaged"),
    ],
)
def test_a_policy_that_could_not_act_is_refused_on_loading(tmp_path, setting, value, message):
    content = read_file(RELEASED / "ppo" / "policy.npz", "policy")[1]
    content["network"][setting] = value
    write_file(tmp_path / "a.npz", "policy", content)
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.load(tmp_path / "a.npz")
