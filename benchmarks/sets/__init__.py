"""Untuned agents on tasks that are sets, against a dispatching rule and an exact optimum."""
