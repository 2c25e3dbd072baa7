"""Algorithms that learn from a replay, and what they share."""
