from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import cases, learning, report, store
from benchmarks.store import Result
from tools.markdown import replace_section

MACHINE = {"cpu": "Abacus", "cores": 2, "commit": "abc1234", "versions": {"jax": "0.10.2"}}


def side(seconds: float, rate: float) -> Result:
    run = {"seconds": seconds, "steps_per_second": rate, "peak_mib": 100, "mean_return": -21}
    return {"threads": 2, "versions": {"torch": "2.13.0"}, "runs": [run]}


def save_seed(results: Path, case: str, seed: int, mean_return: float) -> None:
    result = {"seed": seed, "steps": 1000, "seconds": 60, "mean_return": mean_return, **MACHINE}
    result["success_rate"] = None
    store.save(result, store.seed_path(results, case, seed))


def test_a_labelled_result_gets_its_own_row(tmp_path: Path) -> None:
    sides = {"ours": side(20, 90), "peers": {"Stable-Baselines3": side(10, 100)}}
    for label in (None, "newest-jax"):
        result = {"case": "pong", "label": label, **MACHINE, **sides}
        store.save(result, store.speed_path(tmp_path, "pong", label))
    plain, labelled = report.rendered(report.speed(tmp_path)).splitlines()[2:4]
    assert "| 20.0 / 10.0 | 0.50× |" in plain
    assert plain.endswith("| steady steps/s ≥ 1.3×: **missed** (0.90×) |")
    assert labelled.startswith("| pong (newest-jax) |")


def test_a_learning_row_shows_every_seed_and_judges_their_mean(tmp_path: Path) -> None:
    for seed, value in enumerate([3000, 1000, 2600]):
        save_seed(tmp_path, "ppo-hopper", seed, value)
    text = report.rendered(report.learning(tmp_path))
    assert "| 3000, 1000, 2600 | 2200 | -429 to 4829 |" in text  # ± 4.303 × 1058.3 / √3
    assert "| 60 | return ≥ 2300: **missed** (2200) |" in text
    assert text.endswith("Abacus, 2 cores; jax 0.10.2; at abc1234.")


def test_the_manual_names_a_row_plainly_and_gives_no_target_or_commit(tmp_path: Path) -> None:
    save_seed(tmp_path, "ppo-hopper", 0, 3000)
    save_seed(tmp_path, "ppo-hopper", 1, 1000)
    assert report.for_manual("learning", report.learning(tmp_path)).splitlines() == [
        "| agent and task | steps | return | published |",
        "| --- | --- | --- | --- |",
        "| PPO, Hopper | 1,000 | 3000, 1000 | 2609 (Tianshou) |",
    ]


def test_saved_seeds_are_not_trained_again(tmp_path: Path) -> None:
    case = replace(cases.learning_cases()["ppo-hopper"], seeds=[0, 1, 2])
    save_seed(tmp_path, case.name, 1, 0)
    assert learning.unfinished([case], None, tmp_path) == [(case, 0), (case, 2)]


def test_only_the_text_between_the_markers_is_replaced() -> None:
    page = "above\n<!-- speed -->\nold\n<!-- /speed -->\nbelow"
    assert replace_section(page, "speed", "new") == page.replace("old", "\nnew\n")
    with pytest.raises(ValueError, match="<!-- learning -->"):
        replace_section(page, "learning", "new")
