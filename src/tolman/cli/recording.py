"""`tolman record`."""

from pathlib import Path
from typing import Annotated

import typer

import tolman
from tolman.cli import flags, policies
from tolman.cli.console import only_results_on_stdout, show
from tolman.cli.values import number_option, pairs_option, parse_pairs, parse_value


def record(
    player: policies.Player,
    env: flags.Env,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder to write the Minari dataset to.")
    ],
    episodes: Annotated[str, number_option("How many episodes to play.")] = "100",
    seed: policies.Seed = "0",
    noise: Annotated[
        str, number_option("How much random noise to add to the actions, from 0 to 1.", "X")
    ] = "0",
    cost: Annotated[
        flags.Texts, pairs_option("--cost", "An info key to record at every step.", "KEY")
    ] = None,
    env_arg: flags.EnvArgs = None,
    wrapper: flags.Wrappers = None,
    ignore_key: policies.IgnoreKeys = None,
    max_steps: policies.MaxSteps = None,
) -> None:
    """Play episodes with a rule or a policy, and save every step, for `tolman train --data`."""
    from tolman.data.minari_format import require_writable

    require_writable(out)
    with only_results_on_stdout():
        recorded = tolman.record(
            player, env, episodes=parse_value(episodes), seed=parse_value(seed),
            noise=parse_value(noise), costs=cost or (), env_args=parse_pairs("--env-arg", env_arg),
            wrappers=wrapper or (), ignore_keys=ignore_key or (),
            max_steps=None if max_steps is None else parse_value(max_steps),
        )  # fmt: skip
    show(f"Wrote {recorded.save(out)}: {recorded}.")
