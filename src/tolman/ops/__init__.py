"""Returns, losses and statistics under JAX: arrays in, arrays out."""

from tolman.ops.draws import KeyStream
from tolman.ops.losses import clipped_surrogate, masked_mean, mean_and_variance
from tolman.ops.returns import discounted_sum, gae, n_step_returns
from tolman.remote.threads import keep_threads_to_quota, share_gpu

# All that runs under JAX imports this package first.
keep_threads_to_quota()
share_gpu()

__all__ = [
    "KeyStream",
    "clipped_surrogate",
    "discounted_sum",
    "gae",
    "masked_mean",
    "mean_and_variance",
    "n_step_returns",
]
