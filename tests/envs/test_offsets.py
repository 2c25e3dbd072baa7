import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict

import tolman
from tests.compatibility.named import Line
from tests.meters import BASE, FORMS, Allies, Meter, above_base, meter, meters
from tests.replays import add, empty_ring, rollout_of
from tests.tasks import Counter
from tolman.envs.adapters.goal_task import with_goals
from tolman.envs.games.game import STATE_OFFSET
from tolman.envs.games.trial import try_game
from tolman.envs.offsets import probe_offsets
from tolman.envs.source import EnvSource
from tolman.goals import Constant, Replay, Sampler, Uniform
from tolman.goals.hindsight import Hindsight
from tolman.nets.normalisers import rebase_normaliser
from tolman.ops import KeyStream
from tolman.replay.windows import Reader
from tolman.runtime.spaces.offsets import with_offsets
from tolman.runtime.trees import leaves
from tolman.training.storage.folder import Folder

PPO = tolman.PPO(num_envs=4, rollout_steps=32, hidden=(16,), learning_rate=0.01)
QUIET = {"steps": 1536, "eval_every": 0, "progress": False}


def vector_of_meters():
    return gymnasium.vector.SyncVectorEnv([Meter] * 4)


@pytest.mark.parametrize("make", [*(partial(meter, form) for form in FORMS), vector_of_meters])
def test_a_pool_tells_a_high_reading_from_a_low_one(make):
    with closing(probe_offsets(EnvSource.of(make)).open_pool(4)) as pool:
        first = [leaves(pool.reset(seed).obs) for seed in (0, 4)]
    assert len({b"".join(x[row].tobytes() for x in obs) for obs in first for row in range(4)}) == 2


def test_an_environment_that_gives_float32_is_not_stepped_and_keeps_its_spaces():
    source = probe_offsets(EnvSource.of(Counter))
    assert (source.probe_steps, source.spaces.observation.offset) == (0, None)


def test_a_meter_behind_a_wrapper_that_would_round_it_is_refused():
    with pytest.raises(tolman.TolmanError, match="too little for NormalizeObservation"):
        probe_offsets(EnvSource.of(Meter, wrappers=[gymnasium.wrappers.NormalizeObservation]))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_policy_learns_from_a_meter_and_acts_on_it_in_every_form(form, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = tolman.train(PPO, meter, env_args={"form": form}, out=tmp_path / "run", **QUIET)
    assert run.evaluate(episodes=20).mean_return == 1
    readings = [Meter(form).reading(is_high) for is_high in (0, 1)]
    actor = tolman.load(run.export(tmp_path / "policy.npz"))
    assert [actor.act(x) for x in readings] == [0, 1]
    assert [actor.policy.actor().act(x) for x in readings] == [0, 1]
    session = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx"))
    if [x.name for x in session.get_inputs()] == ["obs"]:
        assert session.run(["action"], {"obs": np.array(readings)})[0].tolist() == [0, 1]


@pytest.mark.slow
def test_a_run_keeps_its_offset_in_workers_and_when_it_resumes(tmp_path):
    agent = tolman.DQN(num_envs=2, hidden=(8,), warmup_steps=16, batch_size=8, frame_stack=2)
    brief = {"eval_every": 0, "progress": False}
    whole = tolman.train(agent, Meter, steps=128, out=tmp_path / "whole", **brief)
    stop = {"callback": lambda progress: progress.stop(), "workers": 2}
    part = tolman.train(agent, Meter, steps=128, out=tmp_path / "part", **brief, **stop)
    assert part.metrics[-1]["steps"] < 128
    resumed = tolman.resume(part.path, callback=lambda _: None, progress=False)
    ours, theirs = (leaves(run.actor().policy.params) for run in (whole, resumed))
    assert all(map(np.array_equal, ours, theirs))


@pytest.mark.filterwarnings("error::tolman.TolmanWarning")
def test_a_policy_with_an_offset_and_a_rule_are_seen_to_play_the_same_episodes(train):
    assert len(train(Meter).evaluate(6, against=lambda _: 0).against.returns) == 6


@pytest.mark.slow
def test_a_rival_with_another_offset_plays_as_well_as_it_does_alone(tmp_path):
    rival = tolman.train(PPO, Meter, out=tmp_path / "rival", **QUIET).actor()
    options = {"eval_env": Meter, "against": rival, "eval_episodes": 20, "progress": False}
    run = tolman.train(PPO, partial(Meter, shift=1000), steps=128, out=tmp_path / "run", **options)
    assert run.metrics[-1]["against_return"] == 1


@pytest.mark.slow
def test_a_rule_that_reads_a_meter_is_cloned(tmp_path):
    run = tolman.train(PPO, Meter, start_from=above_base, out=tmp_path, **QUIET)
    assert run.metrics[0]["clone_agreement"] == 1


@pytest.mark.slow
def test_a_recording_and_a_trace_hold_the_readings_that_were_given(tmp_path):
    episodes = tolman.record(above_base, Meter, episodes=200)
    assert set(episodes.observations.ravel()) == {BASE - 3, BASE + 3}
    agent = tolman.BC(hidden=(16,), learning_rate=0.01)
    run = tolman.train(agent, data=episodes, out=tmp_path, **QUIET | {"steps": 200})
    result = tolman.evaluate(run.actor(), Meter, episodes=20, trace=True)
    assert result.mean_return == 1
    assert set(result.trace["observation"]) == {BASE - 3, BASE + 3}


@pytest.mark.slow
@pytest.mark.parametrize(("apart", "players"), [(0, {}), (10**9, {"left": "a", "right": "b"})])
def test_each_policy_of_a_game_learns_from_its_own_meters(apart, players, tmp_path):
    game = {"env_args": {"apart": apart}, "players": players, "teams": {"*": "all"}}
    run = tolman.train(PPO, meters, out=tmp_path, **game, **QUIET)
    assert (
        tolman.resume(run.path, steps=1664, progress=False).evaluate(episodes=20).mean_return == 1
    )
    readings = [Meter(shift=apart).reading(is_high) for is_high in (0, 1)]
    assert [tolman.load(run.path).act(x, player="right") for x in readings] == [0, 1]


class MeteredAllies(Allies):
    def __init__(self):
        super().__init__(Meter, Meter)

    def state(self):
        return np.array([BASE + 6 * self._envs["left"].is_high, 1])


def test_the_state_of_a_game_keeps_the_changes_of_a_meter_and_does_so_when_restored():
    source = EnvSource.of(MeteredAllies).remade(reads_state=True)
    offset = try_game(source, 50).state_offset
    with closing(source.open_pool(8)) as pool, closing(source.open_pool(8)) as later:
        pool.set_attributes({STATE_OFFSET: offset.tolist()})
        for seen in pool.reset(0), later.restore(pool.snapshot()):
            assert set(map(tuple, seen.obs.state)) == {(-3, 1), (3, 1)}


@pytest.mark.slow
def test_a_central_critic_sees_a_meter_before_and_after_a_resume(tmp_path):
    game = {"teams": {"*": "all"}, "central_critic": "state"}
    tolman.train(PPO, MeteredAllies, out=tmp_path, **game, **QUIET | {"steps": 256})
    tolman.resume(tmp_path, steps=512, progress=False)
    stored = Folder(tmp_path).load_checkpoint().content["agent"]
    (scale,) = [x for name, x in stored.items() if name.endswith("states['scale']")]
    assert 1 / scale[0] == pytest.approx(3, rel=0.1)


def blind_policy(monkeypatch, out, make=Meter):
    """As a release without offsets trained it."""
    with monkeypatch.context() as patch:
        patch.setattr("tolman.envs.offsets.may_need_offsets", lambda _: False)
        return tolman.train(PPO, make, out=out, **QUIET | {"steps": 256}).path


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain", "nested", "padded"])
def test_a_run_that_starts_from_a_blind_policy_learns_from_the_meter(form, monkeypatch, tmp_path):
    start = blind_policy(monkeypatch, tmp_path / "old", make := partial(meter, form))
    actor = tolman.train(PPO, make, start_from=start, out=tmp_path / "new", **QUIET).actor()
    assert [actor.act(Meter(form).reading(is_high)) for is_high in (0, 1)] == [0, 1]


def test_a_policy_that_is_given_an_offset_reads_the_same_inputs():
    spaces = EnvSource.of(Meter).spaces
    policy = PPO.init(jax.random.key(0), spaces).policy
    moments = {"mean": np.float32([100_000]), "scale": np.float32([0.02]), "count": np.float32(9)}
    space = with_offsets(spaces.observation, np.array([[100_020.0], [100_040.0]]))
    (moved,) = rebase_normaliser(policy.with_params(normaliser=[moments]), space).params[
        "normaliser"
    ]
    assert moved == moments | {"mean": -30}


class FarLine(Line):
    observation_space = Dict(
        dict.fromkeys(Line.observation_space, Box(BASE - 9, BASE + 9, (1,), float))
    )

    def show(self):
        return {key: BASE + x.astype(float) for key, x in super().show().items()}


@pytest.mark.slow
def test_hindsight_learns_to_reach_goals_that_are_far_from_0(tmp_path):
    agent = tolman.DQN(hidden=(32,), warmup_steps=100, hindsight="future")
    actor = tolman.train(agent, FarLine, out=tmp_path, **QUIET).actor()
    goals = [{"achieved_goal": [BASE], "desired_goal": [BASE + x]} for x in (-1, 1)]
    assert list(map(actor.act, goals)) == [0, 1]


class Landmark(Sampler):
    def draw(self, request):
        return request.fill(np.array([BASE + 5]))


@pytest.mark.parametrize(
    "sampler",
    [Constant(value=BASE + 5), Uniform(low=BASE + 4.9, high=BASE + 5.1), Landmark(), Replay()],
)
def test_hindsight_reads_a_samplers_points_in_the_environments_own_numbers(sampler):
    source = probe_offsets(EnvSource.of(FarLine))
    leaf = source.spaces.observation["desired_goal"]
    place = leaf.convert(np.full((2, 1, 1), BASE + (5 if sampler == Replay() else 0)))
    obs, ends = dict.fromkeys(source.spaces.observation, place), np.array([[False], [True]])
    hindsight = Hindsight(with_goals(source.spaces, source), "final", 1.0, sampler)
    ring = empty_ring(8, 1, jax.tree.map(lambda x: x[0, 0], obs), hindsight.blank_extras())
    ring = add(ring, rollout_of(obs, obs, 0 * ends, ends & False, ends), {"failed": ends})[0]

    def goals(ring, key):
        reader = Reader(ring, rows := np.zeros(3, int))
        return hindsight.relabel(reader, rows, KeyStream(key), True).goals

    drawn = leaf.restore(np.asarray(jax.jit(goals)(ring, jax.random.key(0))))
    assert drawn.ravel() - BASE == pytest.approx([5] * 3, abs=0.11)


@pytest.mark.slow
def test_a_bundle_takes_the_offset_from_a_reading(tmp_path):
    episodes = tolman.record(above_base, Meter, episodes=40)
    agent = tolman.BC(hidden=(16,), learning_rate=0.01)
    run = tolman.train(agent, data=episodes, out=tmp_path / "run", **QUIET | {"steps": 100})
    script = (
        "import tolman; assert not hasattr(tolman, 'train'); actor = tolman.load('policy.npz');"
        f"print(actor.act([{BASE - 3}]), actor.act([{BASE + 3}]))"
    )
    folder = run.export(tmp_path / "bundle", bundle=True)
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder).split() == [
        b"0",
        b"1",
    ]


class CompiledClock:
    observation_space, action_space = Box(0, 2**31 - 1, (1,), np.int32), Meter.action_space

    def reset(self, key):
        is_late = jax.random.bernoulli(key)
        return is_late, 1_760_000_000 + is_late.astype(np.int32)[None], None

    def step(self, state, action, key):
        raise NotImplementedError


def test_a_jax_environment_keeps_the_last_digit_of_its_whole_numbers():
    pool = probe_offsets(EnvSource.of(CompiledClock)).open_pool(8)
    assert set(pool.reset(0).obs.ravel()) == {0, 1}


@pytest.mark.slow
def test_a_table_of_readings_is_learned_from_and_then_judged_in_its_simulator(tmp_path):
    rng = np.random.default_rng(0)
    is_high = rng.integers(2, size=400)
    table = pd.DataFrame({"meter": BASE + 6 * is_high - 3, "action": is_high, "reward": 1})
    data = tolman.read_episodes(table, observation="meter", action_space=Meter.action_space)
    agent, brief = tolman.BC(hidden=(16,), learning_rate=0.01), {"steps": 200, "progress": False}
    run = tolman.train(agent, data=data, eval_env=Meter, out=tmp_path, **brief)
    assert run.metrics[-1]["eval_return"] == 1
