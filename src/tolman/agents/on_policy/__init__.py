"""Algorithms that learn from each rollout and then drop it, and what they share."""
