"""Layers, distributions and trained policies. This package needs only NumPy.

Layers and distributions compute with the library of the arrays that they are given, so the same
call trains under JAX and acts under NumPy.
"""

from tolman.runtime.cells import gru_cell, lstm, lstm_cell
from tolman.runtime.distributions import Categorical, Distribution, Gaussian, Joint, TanhGaussian
from tolman.runtime.exploration import Boltzmann, EpsilonGreedy, GaussianNoise, Uniform
from tolman.runtime.layers import (
    affine,
    dense,
    from_one_hot,
    layer_norm,
    log_softmax,
    mlp,
    one_hot,
    relu,
    sigmoid,
    sigmoid_derivative,
    softmax,
)
from tolman.runtime.model.network import Decision
from tolman.runtime.policy import Actor, Policy
from tolman.runtime.trees import where

__all__ = [
    "Actor",
    "Boltzmann",
    "Categorical",
    "Decision",
    "Distribution",
    "EpsilonGreedy",
    "Gaussian",
    "GaussianNoise",
    "Joint",
    "Policy",
    "TanhGaussian",
    "Uniform",
    "affine",
    "dense",
    "from_one_hot",
    "gru_cell",
    "layer_norm",
    "log_softmax",
    "lstm",
    "lstm_cell",
    "mlp",
    "one_hot",
    "relu",
    "sigmoid",
    "sigmoid_derivative",
    "softmax",
    "where",
]
