"""The price of electricity through a day."""

import numpy as np

PRICES = np.array([0.12] * 6 + [0.28] * 1 + [0.45] * 3 + [0.22] * 6 + [0.60] * 5 + [0.28] * 3)
"""Euros per kWh, in each hour from midnight."""
