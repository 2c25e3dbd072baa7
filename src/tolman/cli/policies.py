"""`tolman eval`, `tolman video` and `tolman export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tolman
from tolman.cli import flags
from tolman.cli.console import JsonFlag, only_results_on_stdout, show, show_json
from tolman.cli.flags import Text
from tolman.cli.values import number_option, pairs_option, parse_pairs, parse_value
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.policy_file import load_policy

Best = Annotated[bool, typer.Option("--best", help="The best evaluated policy, not the latest.")]
Player = Annotated[Path, typer.Argument(metavar="RUN_OR_POLICY", help="A folder or an .npz file.")]
Elsewhere = Annotated[Text, typer.Option("--env", metavar="ENV", help="By default the run's.")]
Wrappers = Annotated[
    flags.Texts, pairs_option("--wrapper", "A wrapper, in place of the run's.", "MODULE:NAME")
]
Episodes = Annotated[str, number_option("How many episodes to play.")]
Seed = Annotated[str, number_option("Which episodes to play.", "S")]
MaxSteps = Annotated[Text, number_option("Cut episodes here.")]


def evaluate(
    path: Player,
    env: Elsewhere = None,
    env_arg: flags.EnvArgs = None,
    wrapper: Wrappers = None,
    episodes: Episodes = "100",
    seed: Seed = "0",
    max_steps: MaxSteps = None,
    best: Best = False,
    render: Annotated[bool, typer.Option("--render", help="Watch it play.")] = False,
    paths: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="On a maze, draw where it went.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Play fresh episodes with a policy's best actions."""
    result = _play(dict(locals()), render=render, paths=paths)
    if not as_json:
        show(f"{result}.")
        return
    summary = {"mean_return": result.mean_return, "returns": result.returns, "ci95": result.ci95}
    success = {} if result.success_rate is None else {"success_rate": result.success_rate}
    show_json({**summary, **success, "lengths": result.lengths, "tracked": result.tracked})


def video(
    path: Player,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=".mp4 or .gif; by default the run's video.mp4."),
    ] = None,
    env: Elsewhere = None,
    env_arg: flags.EnvArgs = None,
    wrapper: Wrappers = None,
    episodes: Episodes = "1",
    seed: Seed = "0",
    max_steps: MaxSteps = None,
    best: Best = False,
) -> None:
    """Record a policy's best actions, with no window."""
    out = out or (path / "video.mp4" if path.is_dir() else path.with_suffix(".mp4"))
    result = _play(dict(locals()), video=out)
    show(f"Wrote {out}. {result}.")


def export(
    run: flags.RunFolder,
    out: Annotated[Path, typer.Option(metavar="PATH", help="FILE.npz, FILE.onnx or a new folder.")],
    best: Best = False,
    bundle: Annotated[
        bool, typer.Option("--bundle", help="A folder with the code too, that needs only NumPy.")
    ] = False,
) -> None:
    """Write a run's policy, to act without JAX."""
    written = tolman.open_run(run).export(out, "best" if best else "latest", bundle=bundle)
    show(f"Wrote {written}.")


def _play(given: dict[str, Any], **options: Any) -> "tolman.Evaluation":
    """`given` has the arguments that `eval` and `video` share."""
    path, env, numbers = given["path"], given["env"], ("episodes", "seed", "max_steps")
    options |= {name: parse_value(given[name]) for name in numbers if given[name] is not None}
    options["env_args"] = parse_pairs("--env-arg", given["env_arg"])
    options |= {"wrappers": given["wrapper"]} if given["wrapper"] else {}
    with only_results_on_stdout():
        if path.is_dir():
            which: Any = "best" if given["best"] else "latest"
            return tolman.open_run(path).evaluate(env=env, which=which, **options)
        if given["best"]:
            raise TolmanError(f"--best chooses within a run's folder, and {path} is not a folder.")
        env = env or _trained_on(path)
        return tolman.evaluate(tolman.load(path), env, **options)


def _trained_on(path: Path) -> str:
    """The id that a policy file records. A file never gets to name a module to import."""
    from tolman.envs.registry import find_spec

    metadata = load_policy(path)[1]
    name, package = metadata.get("env"), metadata.get("env_package") or "PACKAGE"
    if not isinstance(name, str) or ":" in name:
        raise TolmanError(f"{path} was not trained on a plain id. Name one with --env.")
    try:
        return find_spec(name).id
    except TolmanError as error:
        if "There is no environment" not in str(error):
            raise
        raise TolmanError(
            f"{path} was trained on {name}, which another package registers. Tolman imports "
            f"nothing that only a file names, so add: --env {package}:{name}"
        ) from None
