"""Keeping limits: against a linear program, on HalfCheetah, and against fixed penalties."""
