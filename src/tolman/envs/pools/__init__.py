"""Batches of environments that step together, each kind behind the one `Pool` interface."""
