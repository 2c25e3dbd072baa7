"""Recorded episodes: from tables and Minari's datasets, and into the spaces of an environment."""
