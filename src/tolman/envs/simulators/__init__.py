"""Environments made of simulators that know nothing of Gymnasium."""
