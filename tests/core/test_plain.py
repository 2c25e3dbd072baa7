import numpy as np
import pytest

from tolman.core.plain import from_plain, to_plain
from tolman.runtime.io.files import read_file, write_file


def test_values_come_back_from_a_file_as_the_same_types(tmp_path):
    value = {"a": {1: 0.5, (2, "x"): None}, "$b": [np.int64(3), {4}, (), np.arange(2.0)]}
    write_file(tmp_path / "a.npz", "checkpoint", to_plain(value))
    assert repr(from_plain(read_file(tmp_path / "a.npz", "checkpoint")[1])) == repr(value)


def test_anything_else_is_refused_by_its_type():
    with pytest.raises(TypeError, match="a range cannot"):
        to_plain([range(3)])
