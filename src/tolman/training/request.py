"""What a new run was asked to be. It is written down before anything is tried.

Reading data, `auto`'s trial and cloning a rule all come before a run has a `config.toml`. A run
that is stopped in any of them is resumed by carrying out its request again.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from tolman.core.settings import Settings
from tolman.envs.factories import name_of
from tolman.runtime.io.files import PathLike
from tolman.training.settings import config
from tolman.training.settings.options import RunOptions, Totals
from tolman.training.settings.presets import AgentLike, agent_name
from tolman.training.storage.folder import Folder, folder_chooser
from tolman.training.stored import StoredRun
from tolman.training.terminal import say


class Request(NamedTuple):
    agent: AgentLike
    overrides: Mapping[str, object]
    """Settings for an agent that is given by its name."""
    options: RunOptions
    seeds: int | None = None
    """How many runs there are, if it asks for a folder of seeds."""

    @classmethod
    def of(cls, run: StoredRun, totals: Totals) -> "Request":
        """That of a run that has not begun."""
        options, seeds = run.training_options().with_totals(totals), run.record.get("seeds")
        run.require_usable("start_from", "data", "data_args")
        if "agent" in run.given or run.record.get("agent_is_object"):
            return cls(run.agent(is_whole=False), {}, options, seeds)
        run.require_trusted("algorithm", "agent")
        config.require_given("agent", overrides := run.table("agent"))
        return cls(str(run.config.get("algorithm")), overrides, options, seeds)

    @property
    def algorithm(self) -> str:
        return self.agent if isinstance(self.agent, str) else agent_name(self.agent)

    @property
    def folder_name(self) -> str:
        env = self.options.eval_env if self.options.env is None else self.options.env
        task = "data" if env is None else env if isinstance(env, str) else name_of(env)
        return f"{self.algorithm if ':' in self.algorithm else self.algorithm.lower()}-{task}"

    def table(self, has_callback: bool) -> dict[str, object]:
        """As `config.toml`, but with only what the user set, because the rest is still open."""
        agent, options, is_object = self.agent, self.options, not isinstance(self.agent, str)
        record: dict[str, object] = {"callback": has_callback, "agent_is_object": is_object}
        if self.seeds is not None:
            record["seeds"] = config.plain_setting(self.seeds)
        whole = config.run_table(
            self.algorithm, options, agent if is_object else {**self.overrides}, record
        )
        if isinstance(agent, Settings):
            whole["agent"] = {
                k: x for k, x in whole["agent"].items() if k in agent.model_fields_set
            }
        kept = {"algorithm", "agent", "record", *options.model_fields_set}
        return {name: value for name, value in whole.items() if name in kept}


@contextmanager
def claimed_folder(request: Request, out: PathLike | None, has_callback: bool) -> Iterator[Folder]:
    """The locked folder of a new run. If the run is refused, nothing of it is left."""
    folder = folder_chooser(out)(request.folder_name)
    if not folder.is_unstarted:
        folder.require_unused()
    try:
        with beginning(folder):
            try:
                config.write_config(folder.request, request.table(has_callback))
                yield folder
            except Exception:
                folder.clear_unstarted()
                folder.forget_request()
                raise
    finally:
        folder.remove_if_empty()


@contextmanager
def beginning(folder: Folder) -> Iterator[None]:
    """Hold the folder, without whatever an earlier attempt to begin has left."""
    with folder.locked():
        folder.clear_unstarted()
        folder.require_unused()
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            if folder.is_unstarted:
                say(f"Stopped before the first step. Resume with: {folder.resume_command}")
            raise
