import pandas as pd
import pytest

from tolman.bandit.logs.candidates import action_order
from tolman.bandit.logs.reading import read_log


@pytest.mark.parametrize(
    ("rows", "expected", "certain"),
    [
        (["m|a", "z|m"], "z m a", True),
        (["z|a", "m|a"], "m z a", False),
        (["z|a", "a|z"], "a z", False),
        (["z|m", "a"], "z m a", True),
        (["b", "10", "2"], "10 2 b", True),
        (["10", "2", "-1"], "-1 2 10", True),
    ],
)
def test_actions_follow_the_candidates_and_are_otherwise_sorted(rows, expected, certain):
    """A row with one name lists no candidates."""
    frame = pd.DataFrame(
        {"action": [row.split("|")[0] for row in rows], "reward": 0, "propensity": 1}
    )
    log = read_log(frame.assign(candidates=[row if "|" in row else None for row in rows]), {})
    order, found = action_order(log.candidates, log.names)
    assert (" ".join(log.names[index] for index in order), found) == (expected, certain)
