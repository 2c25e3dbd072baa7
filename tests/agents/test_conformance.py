from dataclasses import replace

import pytest

from benchmarks.conformance.checks import conform
from benchmarks.conformance.features import FEATURES
from tolman.agents import AGENTS

CUES = ["nested spaces, nested mask, LSTM", "grey image in a Dict, frame stack, mask"]
GOALS = ["goals, nested spaces", "goals, compiled loop"]
QUICK = [("ppo", CUES[1]), ("hiro", GOALS[1])]
CASES = [(x, y) for x in AGENTS for y in (GOALS if x == "hiro" else CUES)]


@pytest.mark.parametrize(
    ("algorithm", "feature"),
    [pytest.param(*x, marks=() if x in QUICK else pytest.mark.slow) for x in CASES],
)
def test_each_agent_learns_exports_and_resumes_with_features_combined(algorithm, feature, tmp_path):
    resumed = feature in (CUES[0], *GOALS)  # One resume holds all of an agent's own state.
    assert conform(algorithm, replace(FEATURES[feature], resumed=resumed), tmp_path) >= 0.9
