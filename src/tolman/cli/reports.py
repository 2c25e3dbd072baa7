"""An evaluation as the command line prints it."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from tolman.cli.console import show, show_table
from tolman.core.metrics import OUTCOMES

if TYPE_CHECKING:
    from tolman.judging.result import Evaluation


def show_evaluation(result: "Evaluation") -> None:
    """With `against`, a table of both players' figures, the tracked ones first, and the verdict."""
    from tolman.judging.result import limits_in_words, player_names, verdict

    if (against := result.against) is None:
        show(str(result))
        if result.seats:
            rows = [[k, str(len(x.returns)), *_outcomes(x)] for k, x in result.seats.items()]
            show_table(["playing for", "games", "wins", "draws", "losses"], rows)
        return
    differences, rows = result.differences, []
    for name in sorted(result.means, key=lambda name: name not in result.meanings):
        means = (f"{x.means[name]:.5g}" if name in x.means else "–" for x in (result, against))
        gap = differences.get(name)
        interval = f"{gap.low:+.4g} to {gap.high:+.4g}" if gap and gap.low <= gap.high else "–"
        rows.append([name, *means, f"{gap.mean:+.4g}" if gap else "–", interval])
    show_table(["", *player_names(result), "difference", "95% interval"], rows)
    for name in (x for x in result.meanings if x in result.means):
        show(f"{name} is the {result.meanings[name]}.")
    for player, each in zip(player_names(result), (result, against), strict=True):
        for text in limits_in_words(each).values():
            show(f"For the {player}: {text}.")
    show("")
    show(verdict([result]))


def as_json(result: "Evaluation") -> dict[str, object]:
    from tolman.judging.result import verdict

    table: dict[str, object] = {"mean_return": result.mean_return, "returns": result.returns}
    table |= {"ci95": result.ci95, "lengths": result.lengths, "tracked": result.tracked}
    table |= {"means": result.means, "meanings": result.meanings}
    if result.success_rate is not None:
        table["success_rate"] = result.success_rate
    if result.seats:
        table["seats"] = {team: as_json(x) for team, x in result.seats.items()}
    if result.limits:
        limits = {name: limit._asdict() for name, limit in result.limits.items()}
        table |= {"limits": limits, "keeps_limits": result.keeps_limits}
        table["limit_verdicts"] = result.limit_verdicts
    if result.against is not None:
        differences = {name: asdict(x) for name, x in result.differences.items()}
        table |= {"against": as_json(result.against), "difference": differences["return"]}
        table |= {"differences": differences, "sentence": verdict([result])}
        table["rivals"] = {name: asdict(x) for name, x in result.rivals.items()}
    return table


def _outcomes(result: "Evaluation") -> list[str]:
    return [f"{result.means[name]:.1%}" for name in OUTCOMES]
