"""Optimisers for agents, and for any model written on `tolman.runtime` layers."""

from tolman.optim.kfac import KFAC
from tolman.optim.optimiser import Optimiser

__all__ = ["KFAC", "Optimiser"]
