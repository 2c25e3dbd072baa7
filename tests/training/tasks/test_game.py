import json
import subprocess
import sys

import numpy as np
import pytest

import tolman
from tests.games import Doors, Nim, Recall, Signal, perfect_nim
from tolman.cli import main
from tolman.judging.games.seats import fixed_players
from tolman.runtime.trees import leaves
from tolman.training.loops.league import League

pytestmark = pytest.mark.filterwarnings("error::tolman.TolmanWarning")
QUICK = {"rollout_steps": 32, "epochs": 4, "hidden": (32,), "learning_rate": 1e-2}
SLOW = pytest.mark.slow
WINNING = [x for x in range(1, 11) if x % 4]


def train(agent, env, out, **options):
    return tolman.train(agent, env, out=out, progress=False, **options)


def weights(run):
    policies = run.actor().policies.policies
    return np.concatenate([x.ravel() for each in policies.values() for x in leaves(each.params)])


def nim_moves(actor):
    mask = {x: np.int8(np.arange(3) < x) for x in WINNING}
    return [actor.act({"stones": x, "action_mask": mask[x]}) + 1 for x in WINNING]


def command(capsys, *words):
    with pytest.raises(SystemExit) as ending:
        main([*map(str, words), "--json"])
    assert ending.value.code == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    out = tmp_path_factory.mktemp("nim")
    return train(
        tolman.PPO(**QUICK, entropy_weight=0.1), Nim, out, steps=10_000, against=perfect_nim
    )


def test_self_play_finds_the_winning_moves(nim):
    assert nim_moves(tolman.load(nim.path)) == [x % 4 for x in WINNING]
    assert nim_moves(nim.actor("best")) == [x % 4 for x in WINNING]


def test_a_contest_reports_each_opponent_from_each_seat(nim):
    last = nim.metrics[-1]
    for opponent in ("random", "against", "earlier"):
        for seat in ("", "_as_north", "_as_south"):
            shares = [last[f"eval_{x}_{opponent}{seat}"] for x in ("win", "draw", "loss")]
            assert sum(shares) == pytest.approx(1)
    assert last["eval_win_random"] > 0.85
    assert last["eval_win_against_as_north"] + last["eval_win_against_as_south"] == pytest.approx(
        1, abs=0.1
    )


def test_perfect_players_win_just_the_games_that_their_seat_allows(nim):
    scenarios = [{"stones": x} for x in (5, 6, 7, 8)]
    result = nim.evaluate(scenarios=scenarios)
    assert result.seats["north"].returns == [1, 1, 1, -1]
    assert result.seats["south"].tracked["win"] == [0, 0, 0, 1]
    assert (result.means["win"], result.means["loss"]) == (0.5, 0.5)


def test_the_commands_check_evaluate_and_film_a_game(nim, capsys, tmp_path):
    report = command(capsys, "check", "tests.games:Nim")
    assert (report["game"], report["teams"]) == ("turn-based", ["north", "south"])
    assert (report["warnings"], "dqn" in report["agents"], "td3" in report["agents"]) == ([], 1, 0)
    result = command(capsys, "eval", nim.path, "--player", "north=random", "--against", "random")
    assert result["means"]["win"] > 0.8
    assert nim.evaluate(2, video=tmp_path / "game.gif").lengths
    assert (tmp_path / "game.gif").stat().st_size


def test_a_shared_policy_exports_to_onnx_and_to_a_bundle(nim, tmp_path):
    assert nim.export(tmp_path / "nim.onnx").exists()
    code = (
        "import tolman; print(tolman.load('policy.npz').act(dict(stones=7, action_mask=[1] * 3)))"
    )
    folder = nim.export(tmp_path / "bundle", bundle=True)
    assert subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True) == "2\n"


def test_dqn_learns_by_self_play(tmp_path):
    agent = tolman.DQN(hidden=(32,), n_step=1, updates_per_step=0.5, learning_rate=3e-3)
    run = train(agent, Nim(), tmp_path, steps=6000, eval_every=0)
    assert nim_moves(run.actor()) == [x % 4 for x in WINNING]


def test_players_with_unequal_spaces_get_policies_of_their_own(tmp_path):
    run = train(tolman.PPO(**QUICK), Signal, tmp_path / "run", steps=6000, eval_every=0)
    assert run.config["central_critic"] == "state"
    actor = tolman.load(run.export(tmp_path / "both.npz"))
    for colour in (0, 1):
        word = np.eye(2)[actor.act(colour, player="speaker")]
        assert actor.act(word, player="listener") == colour
    with pytest.raises(tolman.TolmanError, match="player='speaker'"):
        actor.act(0)
    with pytest.raises(tolman.TolmanError, match="player='speaker'"):
        run.export(tmp_path / "both.onnx")
    assert tolman.load(run.export(tmp_path / "one.npz", player="speaker")).act(0) in (0, 1)
    result = run.evaluate(60, against=lambda obs: 0)
    assert (result.mean_return, result.difference.verdict) == (1, "win")
    assert run.evaluate(60, players={"speaker": lambda obs: 0}).mean_return < 0.7


def test_a_shared_policy_can_be_told_whom_it_plays(tmp_path):
    options = {"steps": 3000, "eval_every": 0, "identify_players": True}
    run = train(tolman.PPO(**QUICK), Doors, tmp_path, **options)
    assert {run.actor().act([0, 0], player=x) for x in ("left", "right")} == {0, 1}
    assert tolman.evaluate(run.export(tmp_path / "x.npz", player="left"), Doors).mean_return == 1


def test_each_player_has_a_memory_of_its_own(tmp_path):
    agent = tolman.PPO(**QUICK, frame_stack=3)
    actor = train(agent, Recall, tmp_path, steps=5000, eval_every=0).actor()
    for time in range(3):
        seen = {"a": [time, 1 * (time == 0)], "b": [time, 2 * (time == 0)]}
        said = {player: actor.act(obs, player=player) for player, obs in seen.items()}
    assert said == {"a": 0, "b": 1}
    with pytest.raises(tolman.TolmanError, match="a memory for each player, so say which"):
        actor.act([0, 1])


@pytest.mark.parametrize(
    ("agent", "env", "options"),
    [
        (tolman.PPO(**QUICK | {"rollout_steps": 8}, memory="gru"), Nim, {}),
        pytest.param(tolman.DQN(hidden=(8,), warmup_steps=50), Nim, {}, marks=SLOW),
        pytest.param(tolman.PPO(rollout_steps=9), Signal, {"workers": 2}, marks=SLOW),
    ],
)
def test_a_resume_and_workers_change_nothing(agent, env, options, tmp_path):
    whole = train(agent, env, tmp_path / "whole", steps=1000)

    def stop(progress):
        if progress.steps > 400:
            progress.stop()

    part = train(agent, env, tmp_path / "part", steps=1000, callback=stop, **options)
    assert part.steps < whole.steps
    tolman.resume(part.path, callback=lambda _: None, progress=False)
    assert np.array_equal(weights(part), weights(whole))


def test_a_rule_with_state_gets_a_copy_for_each_seat():
    class Remembering:
        def reset(self):
            self.bit = None

        def __call__(self, obs):
            self.bit = int(obs[1]) - 1 if self.bit is None else self.bit
            return self.bit

    assert tolman.evaluate(Remembering(), Recall, episodes=20).returns == [1] * 20
    first, second = fixed_players(dict.fromkeys("ab", Remembering())).values()
    assert first._function is not second._function


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Nim, {"players": {"nort": "a"}}, "Did you mean 'north'"),
        (Nim, {"players": {"*": "random"}}, "fixes every player"),
        (Signal, {"players": {"*": "one"}}, "their spaces differ"),
        (Nim, {"limits": {"cost": 1}}, "limits does not work with several players"),
        (Nim, {"start_from": perfect_nim}, "cannot start from a rule"),
        (Doors, {"central_critic": "state"}, "needs a state"),
        ("CartPole-v1", {"players": {"a": "b"}}, "needs a PettingZoo game"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(env, options, message, tmp_path):
    with pytest.raises(tolman.TolmanError, match=message):
        train("ppo", env, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_several_seeds_train_in_processes_and_a_run_starts_from_another(tmp_path):
    options = {"steps": 600, "progress": False, "eval_every": 0}
    runs = tolman.train_seeds(tolman.PPO(**QUICK), Nim, seeds=2, out=tmp_path / "seeds", **options)
    assert not np.array_equal(*map(weights, runs))
    still = tolman.PPO(**QUICK | {"learning_rate": 0.0})
    later = tolman.train(still, Nim, start_from=runs[1], out=tmp_path / "later", **options)
    first, second = (leaves(x.actor().policy.params["weights"]) for x in (runs[1], later))
    assert all(map(np.array_equal, first, second))


def test_a_league_goes_on_growing_after_a_resume_to_more_steps(nim):
    league, policies = League(), nim.actor().policies
    for steps in range(0, 4800, 10):
        league.update(policies, steps, steps / (1200 if steps < 1200 else 4800))
    kept = league.snapshot()["steps"]
    assert (len(kept), kept[0]) == (12, 0)
    assert np.diff([*kept, 4800]).max() < 2 * 4800 / 12


def test_a_run_that_started_from_an_actor_resumes_from_its_folder(nim, tmp_path):
    agent = tolman.PPO(**QUICK, entropy_weight=0.1)
    run = train(agent, Nim, tmp_path, steps=1, start_from=nim.actor(), eval_every=0)
    assert (
        tolman.resume(run.path, steps=run.steps + 1, progress=False).metrics[-1]["iteration"] == 2
    )


@pytest.mark.parametrize(
    ("game", "steps", "agent"),
    [(Nim, 20_000, tolman.DQN), (Nim, 100_000, tolman.PPO), (Signal, 20_000, tolman.PPO)],
)
def test_auto_takes_dqn_only_for_a_short_run_on_a_board_game(game, steps, agent):
    assert type(tolman.preset("auto", game, steps=steps)) is agent
