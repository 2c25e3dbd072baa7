"""Bandits that choose and learn while they serve. They need only NumPy."""
