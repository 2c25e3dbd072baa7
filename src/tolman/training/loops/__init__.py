"""Collecting rollouts and learning from them, on the host or in one compiled call."""
