"""The arguments and flags that several commands take."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tolman.cli.values import number_option, pairs_option, parse_pairs, parse_value

if TYPE_CHECKING:
    from tolman.training.setup.design import Request

Text = str | None
Texts = list[str] | None

Algorithm = Annotated[str, typer.Argument(metavar="ALGO", help="See `tolman list`.")]
Env = Annotated[str, typer.Argument(metavar="ENV", help="A Gymnasium id, or module:factory.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Steps = Annotated[Text, number_option("Environment steps in a run; by default the preset's.")]
Seed = Annotated[Text, number_option("The seed, or the first of several; by default 0.", "S")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="By default, under runs/.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE.toml", help="Options and settings; flags win.")
]
Sets = Annotated[Texts, pairs_option("--set", "A setting; see `tolman list ALGO`.")]
EnvArgs = Annotated[Texts, pairs_option("--env-arg", "An argument for the environment.")]
Wrappers = Annotated[Texts, pairs_option("--wrapper", "A wrapper, innermost first.", "MODULE:NAME")]
EvalEnv = Annotated[Text, typer.Option(metavar="ENV", help="A validation environment.")]
EvalEnvArgs = Annotated[Texts, pairs_option("--eval-env-arg", "An argument for that.")]
EvalEvery = Annotated[Text, number_option("Steps between evaluations; 0 for none.")]
EvalEpisodes = Annotated[Text, number_option("Episodes in each evaluation.")]
Track = Annotated[
    Texts, pairs_option("--track", "An info key: sum, mean, min, max or last.", "KEY=HOW")
]
BestBy = Annotated[Text, typer.Option(metavar="KEY", help="What makes an evaluation the best.")]
Ray = Annotated[Text, typer.Option(metavar="ADDRESS", help="A Ray cluster: HOST:PORT, or auto.")]

_NAMES = ("env", "eval_env", "best_by", "start_from")
_RENAMED = {"wrapper": "wrappers", "env_arg": "env_args", "eval_env_arg": "eval_env_args"}
_PAIRS = ("env_arg", "eval_env_arg", "track")


def request_from(given: Mapping[str, Any]) -> "Request":
    """From a command's arguments by name. Those that are not a run's options are passed over."""
    from tolman.training.setup.options import Plan
    from tolman.training.setup.requests import combine

    flags = {}
    for name, value in given.items():
        if name in _PAIRS:
            value = parse_pairs(f"--{name.replace('_', '-')}", value)
        elif isinstance(value, str) and name not in _NAMES:
            value = parse_value(value)
        if (option := _RENAMED.get(name, name)) in Plan.model_fields and value not in (None, []):
            flags[option] = value
    return combine(given["algorithm"], given["config"], parse_pairs("--set", given["set_"]), flags)
