"""A task with several players. Each policy that they share has an agent of its own."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from tolman.agents.complete import complete
from tolman.agents.traits import traits_of
from tolman.agents.transforms import CompleteAgent
from tolman.core.protocols import Agent, Learner
from tolman.core.random_streams import Stream, first_episode_seed, random_stream
from tolman.core.settings import changed
from tolman.envs.games.game import REWARD_OF, STATE_OFFSET
from tolman.envs.games.trial import TRIAL_STEPS, try_game
from tolman.envs.offsets import probe_game_offsets
from tolman.envs.pools.pool import Pool
from tolman.envs.scales import Number, unbounded_numbers
from tolman.envs.source import EnvSource
from tolman.judging.games.judge import GameJudge
from tolman.judging.games.offsets import observed_by, taken_by, with_seat_offsets
from tolman.judging.games.roster import Roster, listed
from tolman.judging.games.seats import seated
from tolman.judging.judge import Judge
from tolman.judging.players import PolicyPlayer, find_opponent, find_player, find_rivals
from tolman.ops.draws import as_key, key_bits
from tolman.runtime.errors import TolmanError
from tolman.runtime.player import Player
from tolman.runtime.policy_map import PolicyMap
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.spaces.offsets import with_needed_offsets
from tolman.runtime.spaces.scales import with_scales_of
from tolman.runtime.trees import Tree, leaves
from tolman.training.loops.game import GameLoop, learning_games
from tolman.training.settings import presets
from tolman.training.settings.options import RunOptions
from tolman.training.starts.warm_start import warm_start
from tolman.training.tasks.judges import judged_copies
from tolman.training.tasks.task import Judging, Learning, Task

_EPISODES_OF_A_CONTEST = 300
_LARGEST_STATE = 4096


@dataclass(frozen=True, eq=False)
class GameTask(Task):
    source: EnvSource
    roster: Roster

    @classmethod
    def of(
        cls,
        source: EnvSource,
        options: RunOptions,
        trained: Player | None = None,
        is_new: bool = True,
    ) -> Self:
        """`trained` is a policy that the run goes on from."""
        trial = try_game(source, _usual_trial(options))
        roster = Roster.of(trial, options.players, options.teams, options.identify_players)
        observed = {}
        if trained is not None:
            observed = observed_by(trained, roster.policies)
            source = source.with_scales_of(taken_by(trained, roster.policies))
        if is_new:
            spaces = {player: x.observation for player, x in trial.spaces.items()}
            groups, pooling = (
                list(roster.members.values()),
                (options.given_workers, options.worker_timeout),
            )
            source, needed = probe_game_offsets(source, spaces, groups, *pooling)
            observed = needed | {k: with_needed_offsets(needed[k], x) for k, x in observed.items()}
        source, roster = with_seat_offsets(source, roster, observed)
        return cls(source, None, roster)

    @property
    def unbounded_numbers(self) -> list[Number]:
        """The first player of each policy stands for the others."""
        spaces, numbers = self.roster.trial.spaces, []
        for first, *_ in self.roster.members.values():
            numbers += unbounded_numbers(spaces[first].action, f"[{first!r}]", REWARD_OF + first)
        return numbers

    def fit(
        self, options: RunOptions, agent: Agent | Learner, given: Collection[str]
    ) -> tuple[RunOptions, Agent | Learner]:
        roster, games = self.roster, complete(agent).num_envs
        if roster.is_contest and games % (whole := 2 * len(roster.sides)):
            agent = presets.resized(agent, whole * (games // whole + 1))
        if roster.has_winners and "eval_episodes" not in given and options.scenarios is None:
            options = options.replace(eval_episodes=_EPISODES_OF_A_CONTEST)
        critic = _central_critic(options.central_critic, traits_of(agent).has_replay, roster)
        return options.replace(teams=roster.teams, central_critic=critic), agent

    @contextmanager
    def learning(
        self, options: RunOptions, agent: Agent | Learner, is_new: bool, steps: int
    ) -> Iterator[Learning]:
        critic, size = options.central_critic or "own", complete(agent).num_envs
        source = self.source.remade(reads_state=critic == "state")
        opening = size, list(options.tracked), options.given_workers, options.worker_timeout
        with closing(source), closing(source.open_pool(*opening)) as pool:
            offset = self.roster.trial.state_offset
            if is_new and critic == "state" and offset is not None:  # A checkpoint then holds it.
                cast(Pool, pool).set_attributes({STATE_OFFSET: offset.tolist()})
            agents, states = self._agents(agent, size, critic), {}
            for number, (name, own) in enumerate(agents.items()):
                key = as_key(key_bits(random_stream(options.seed, Stream.WEIGHTS, number)))
                states[name] = own.init(key, self._spaces(name))
                if is_new and options.start_from is not None:
                    states[name] = self._warm(own, states[name], name, options.start_from)
            seed = first_episode_seed(options.seed, Stream.TRAINING)
            loop = GameLoop(agents, states, self.roster, cast(Pool, pool), self.name, seed, critic)
            yield Learning(loop, lambda _, clock: loop.deployed(clock), loop.earlier)

    @contextmanager
    def judging(self, options: RunOptions) -> Iterator[Judging]:
        """In a contest, `against` is an opponent. Otherwise it plays the policy's own seats."""
        roster, rivals, opponent = self.roster, find_rivals(options.against, in_game=True), None
        for rival in rivals.values():
            seated(
                rival,
                roster.trial.spaces,
                dict.fromkeys(roster.policies, np.arange(1)),
                lambda _: None,
            )
        if roster.is_contest:
            rivals, opponent = {}, find_opponent(rivals)
        with judged_copies(self.source, options) as (source, pooling, steps, only_at_end):
            if source.players != self.source.players:
                raise TolmanError("eval_env must be a game with the same players. Give such a one.")

            def open_judge(stream: Stream, keeps_copies: bool) -> Judge:
                how, copies = options.evaluation(stream), pooling.kept(keeps_copies)
                return GameJudge(source, how, copies, roster, opponent)

            steps += _usual_trial(options)
            yield Judging(open_judge, rivals, steps, only_at_end, roster.is_contest)

    def announcement(self, options: RunOptions) -> list[str]:
        roster, lines = self.roster, []
        for members in roster.members.values():
            lines.append(f"{listed(members)} {'share a' if members[1:] else 'has its own'} policy.")
        if roster.is_contest:
            sides = " against ".join(map(listed, roster.sides.values()))
            lines.append(
                f"It is a contest of {sides}, so half of the games are against earlier policies."
            )
        if options.central_critic != "own":
            is_state = options.central_critic == "state"
            seen = "state()" if is_state else "all the players' observations"
            lines.append(f"A central critic sees {seen}. Each player acts on its own observation.")
        if roster.is_contest and options.best_by == "return" and options.is_evaluated:
            best = "The run will choose the latest policy, unless an earlier one is clearly better."
            return [*lines, best]
        return [*lines, *super().announcement(options)]

    def _spaces(self, policy: str) -> Spaces:
        spaces, first = self.roster.spaces(policy), self.roster.members[policy][0]
        scales = (self.source.scales or {}).get(first)
        return replace(spaces, action=with_scales_of(scales, spaces.action))

    def _agents(self, agent: Agent | Learner, size: int, critic: str) -> dict[str, CompleteAgent]:
        games, agents = learning_games(self.roster, size), {}
        state_size = 0 if critic == "own" else _state_size(critic, self.roster)
        for name, members in self.roster.members.items():
            resized = changed(agent, num_envs=sum(len(games[x]) for x in members))
            agents[name] = complete(resized, central_state_size=state_size)
        return agents

    def _warm(self, agent: CompleteAgent, state: Tree, name: str, start_from: object) -> Tree:
        found = find_player(start_from)
        if isinstance(found, PolicyPlayer) and isinstance(trained := found.trained, PolicyMap):
            player = None if len(trained.policies) == 1 else self.roster.members[name][0]
            found = PolicyPlayer(trained.policy_for(player))
        return warm_start(agent, state, found, self.name)


def _usual_trial(options: RunOptions) -> int:
    """Evaluations give up only these steps, even if the teams take longer to find."""
    return min(TRIAL_STEPS, max(50, options.steps // 20))


def _central_critic(asked: str | None, has_replay: bool, roster: Roster) -> str:
    if asked is None:
        kinds = (
            ["observations", "state"] if roster.trial.state_is_seen else ["state", "observations"]
        )
        fitting = [x for x in kinds if 0 < _state_size(x, roster) <= _LARGEST_STATE]
        return fitting[0] if fitting and roster.has_teammates and not has_replay else "own"
    if asked != "own" and not _state_size(asked, roster):
        need = "a state() that gives numbers" if asked == "state" else "no images and no sets"
        raise TolmanError(f"central_critic is {asked!r}, which needs {need}. Leave it out.")
    return asked


def _state_size(kind: str, roster: Roster) -> int:
    if kind == "state":
        return roster.trial.state_size
    seen = leaves([x.observation for x in roster.trial.spaces.values()])
    is_plain = all(isinstance(x, (Box, Choice)) and not x.is_image for x in seen)
    return sum(x.size for x in seen) if is_plain else 0
