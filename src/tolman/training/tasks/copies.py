"""The copies of an environment that a run trains on, kept from disturbing each other."""

from collections.abc import Iterator
from dataclasses import replace

from tolman.agents.complete import complete
from tolman.agents.traits import traits_of
from tolman.core.protocols import Agent, Learner
from tolman.core.settings import changed
from tolman.envs.independence import try_copies
from tolman.envs.source import EnvSource
from tolman.runtime.errors import TolmanError, warn
from tolman.runtime.rules import accepts
from tolman.runtime.wrappers import NORMALISER
from tolman.training.settings.options import RunOptions
from tolman.training.settings.presets import resized

SEPARATE_MEMBERS = "Make them in an AsyncVectorEnv, or give the factory of one copy."
_SHORTEST_PLAY, _LONGEST_PLAY = 4, 32
_STEPS_FOR_EACH = 200  # So that the trial's three plays cost at most 1.5% of all but tiny runs.


def fit_copies(
    source: EnvSource, options: RunOptions, agent: Agent | Learner, is_new: bool
) -> tuple[EnvSource, RunOptions, Agent | Learner]:
    """The source with its findings, and the `workers` and `num_envs` that those allow."""
    num_envs, is_resizable = complete(agent).num_envs, traits_of(agent).is_resizable
    if (size := source.fixed_num_envs) is not None and size != num_envs:
        if not is_resizable:
            raise TolmanError(f"{source.name} is {size} environments. Set num_envs to that.")
        agent, num_envs = changed(agent, num_envs=size), size
    if source.cluster is not None and not options.workers:
        options = options.replace(workers=min(num_envs, source.cluster.cpus))
    is_first, is_evaluated = source.findings is None, options.is_evaluated
    if is_first and (num_envs > 1 or is_evaluated):
        source = tried(source, options)
    texts = list(state_warnings(source, is_evaluated))
    if source.findings and source.findings.shares_simulator:
        if source.kind == "vector":
            outcome = SEPARATE_MEMBERS
            if is_new:
                raise TolmanError(f"{sharing_warning(source)} {outcome}")
        elif options.workers or (num_envs > 1 and not (is_new and is_resizable)):
            options = options.replace(workers=num_envs)
            outcome = (
                f"So each of its {num_envs} copies gets a process of its own. If they share a "
                "simulator outside the process too, set num_envs=1 and workers=0."
            )
        else:
            agent = agent if num_envs == 1 else resized(agent, 1)
            outcome = (
                "So this run uses one copy, and evaluates only at its end. To run several, each "
                "in a process of its own, set workers."
            )
        texts.append(f"{sharing_warning(source)} {outcome}")
    if is_first:
        for text in texts:
            warn(text)
    return source, options, agent


def tried(source: EnvSource, options: RunOptions) -> EnvSource:
    length = min(max(options.steps // _STEPS_FOR_EACH, _SHORTEST_PLAY), _LONGEST_PLAY)
    timeout = options.worker_timeout if options.workers else None
    return replace(source, findings=try_copies(source, length, timeout))


def sharing_warning(source: EnvSource) -> str:
    return (
        f"Copies of {source.name} share one simulator: in a short trial, stepping one copy changed "
        "what another did."
    )


def state_warnings(source: EnvSource, is_evaluated: bool = True) -> Iterator[str]:
    """What outlives a reset, and cannot be carried to wherever the policy acts next."""
    if NORMALISER in source.transforming_wrappers:
        yield (
            f"{source.name} has a {NORMALISER} that the policy cannot apply, because a later "
            "wrapper changes the observation or it is inside an AsyncVectorEnv. So the policy "
            "cannot be deployed as it is. Remove it: Tolman normalises observations itself."
        )
    is_declared = accepts(source.attribute("get_state"), 0) and not is_evaluated
    if source.findings and source.findings.carries_state and not is_declared:
        yield (
            f"{source.name} or a wrapper keeps state across resets: once it has been played, the "
            "same seed gives a different episode. Every evaluation starts from a new copy, and a "
            "policy file holds none of that state. If it normalises observations, remove that, "
            "because the policy normalises them itself. If it picks a day or a level, draw that "
            "from self.np_random."
        )
