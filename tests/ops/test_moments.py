import jax
import numpy as np
import pytest

from tolman.ops.moments import deviation_of, no_moments, update_moments


def test_moments_are_those_of_numpy_at_any_size():
    sizes = np.array([1e-30, 1e-20, 1e-12, 1, 1e12, 1e20, 1e30])
    rows = np.float32(sizes * np.random.default_rng(0).normal(3, 1, (3, 20, len(sizes))))
    valid, moments = np.arange(20) > 0, no_moments(sizes.shape)
    rows[:, 0] = 1e37
    for batch in rows:
        moments = jax.jit(update_moments)(moments, batch, valid)
    seen = rows[:, 1:].astype(float)
    close = {"rel": 1e-5, "abs": 0}
    assert np.asarray(moments["mean"]) == pytest.approx(seen.mean(axis=(0, 1)), **close)
    assert np.asarray(deviation_of(moments)) == pytest.approx(seen.std(axis=(0, 1)), **close)
    assert np.asarray(moments["scale"]) == pytest.approx(1 / seen.std(axis=(0, 1)), **close)
    assert np.isfinite(moments["variance"]).all()
