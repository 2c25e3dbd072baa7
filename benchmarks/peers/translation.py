"""Tolman's settings in each peer's words.

Every setting must be stated and every stated setting must be used, so neither side can fall back
on a default that the other does not share.
"""

from dataclasses import dataclass
from typing import Any

from benchmarks.job import Job, Settings

ON_POLICY_NAMES = {
    "rollout_steps": "n_steps",
    "minibatch_size": "batch_size",
    "learning_rate": "learning_rate",
    "gamma": "gamma",
    "gae_lambda": "gae_lambda",
}
OFF_POLICY_NAMES = {
    "rollout_steps": "train_freq",
    "replay_size": "buffer_size",
    "warmup_steps": "learning_starts",
    "n_step": "n_steps",
    "batch_size": "batch_size",
    "learning_rate": "learning_rate",
    "gamma": "gamma",
}
BASELINES_NAMES = {
    "dqn": {**OFF_POLICY_NAMES, "target_period": "target_update_interval"},
    "sac": {**OFF_POLICY_NAMES, "tau": "tau"},
    "ppo": {
        **ON_POLICY_NAMES,
        "epochs": "n_epochs",
        "clip_range": "clip_range",
        "entropy_weight": "ent_coef",
        "value_weight": "vf_coef",
        "max_grad_norm": "max_grad_norm",
    },
    "trpo": {
        **ON_POLICY_NAMES,
        "epochs": "n_critic_updates",
        "max_kl": "target_kl",
        "cg_steps": "cg_max_steps",
        "damping": "cg_damping",
        "line_search_steps": "line_search_max_iter",
    },
}
REJAX_NAMES = {
    "num_envs": "num_envs",
    "rollout_steps": "num_steps",
    "epochs": "num_epochs",
    "learning_rate": "learning_rate",
    "clip_range": "clip_eps",
    "gamma": "gamma",
    "gae_lambda": "gae_lambda",
    "entropy_weight": "ent_coef",
    "value_weight": "vf_coef",
    "max_grad_norm": "max_grad_norm",
    "normalise_observations": "normalize_observations",
    "normalise_returns": "normalize_rewards",
}
RLTOOLS_NAMES = {
    "replay_size": "REPLAY_BUFFER_CAP",
    "warmup_steps": "N_WARMUP_STEPS",
    "learning_rate": "OPTIMIZER_ALPHA",
    "gamma": "GAMMA",
    "temperature": "ALPHA",
}


@dataclass(frozen=True)
class Baselines:
    """Arguments for the Stable-Baselines3 family, with schedules and activations still as data."""

    algorithm: str
    policy: str
    arguments: Settings
    policy_kwargs: Settings
    n_envs: int
    n_stack: int
    vec_normalize: Settings | None


def for_baselines(job: Job) -> Baselines:
    left = dict(job.agent)
    arguments = _rename(left, BASELINES_NAMES[job.algorithm])
    if job.algorithm == "ppo":
        _expect(left, target_kl="none")  # It stops early in SB3 but steers the step size in SBX.
    if "train_freq" in arguments:
        arguments |= _off_policy_arguments(left, job, arguments["train_freq"])
    lstm = _lstm_kwargs(left)
    translated = Baselines(
        algorithm=("Recurrent" if lstm else "") + job.algorithm.upper(),
        policy=("Cnn" if is_atari(job.env) else "Mlp") + ("Lstm" if lstm else "") + "Policy",
        arguments=arguments,
        policy_kwargs=_policy_kwargs(left, "train_freq" in arguments) | lstm,
        n_envs=_take(left, "num_envs"),
        n_stack=_take(left, "frame_stack"),
        vec_normalize=_vec_normalize(left, arguments["gamma"]),
    )
    _expect_nothing(left)
    return translated


def for_rejax(job: Job) -> Settings:
    left = dict(job.agent)
    config = _rename(left, REJAX_NAMES)
    if scheduled := [name for name, value in config.items() if isinstance(value, dict)]:
        raise ValueError(f"Rejax has no schedules: make {scheduled[0]} a number.")
    rollout = config["num_envs"] * config["num_steps"]
    minibatches, remainder = divmod(rollout, _take(left, "minibatch_size"))
    if remainder:
        raise ValueError(f"Rejax needs a minibatch_size that divides {rollout}.")
    network = _rename(left, {"hidden": "hidden_layer_sizes", "activation": "activation"})
    _expect(left, target_kl="none", memory="none", frame_stack=1, initial_log_std=0.0)
    _expect_nothing(left)
    return config | {
        "env": job.env.removeprefix("tolman/"),
        "total_timesteps": job.steps,
        "eval_freq": job.steps,
        "skip_initial_evaluation": True,
        "num_minibatches": minibatches,
        "reward_normalization_discount": config["gamma"],
        "agent_kwargs": network,
    }


def for_rltools(job: Job) -> Settings:
    """Its SAC updates after every step. Tolman makes the same updates after each rollout."""
    left = {name: x for name, x in job.agent.items() if name != "rollout_steps"}
    config, (width, *others) = _rename(left, RLTOOLS_NAMES), _take(left, "hidden")
    batch, polyak = _take(left, "batch_size"), 1 - _take(left, "tau")
    if set(others) != {width}:
        raise ValueError("RLtools needs hidden layers of one width.")
    _expect(
        left, num_envs=1, updates_per_step=1.0, n_step=1, critics=2, target_entropy=-1.0,
        priority_exponent=0.0, max_grad_norm="none", huber_delta="none", activation="relu",
        layer_norm=False, normalise_observations=False, normalise_returns=False, memory="none",
        frame_stack=1,
    )  # fmt: skip
    _expect_nothing(left)
    each = {
        "BATCH_SIZE": batch,
        "POLYAK": polyak,
        "HIDDEN_DIM": width,
        "NUM_LAYERS": len(others) + 2,
    }
    both = {f"{net}_{name}": x for net in ("ACTOR", "CRITIC") for name, x in each.items()}
    return config | both | {"STEP_LIMIT": job.steps}


def is_atari(env: str) -> bool:
    return env.startswith("ALE/")


def _off_policy_arguments(left: Settings, job: Job, rollout_steps: int) -> Settings:
    updates = _take(left, "updates_per_step") * rollout_steps * job.agent["num_envs"]
    if updates % 1:
        raise ValueError("The peer needs an updates_per_step that makes whole updates a rollout.")
    _expect(left, layer_norm=False, priority_exponent=0.0)
    if job.algorithm == "sac":
        _expect(left, critics=2, target_entropy=-1.0, max_grad_norm="none", huber_delta="none")
        return {"gradient_steps": int(updates), "ent_coef": f"auto_{_take(left, 'temperature')}"}
    # Stable-Baselines3's own clipping and loss. SBX has neither.
    _expect(left, double=False, dueling=False, max_grad_norm=10.0, huber_delta=1.0)
    names = {"start": "initial_eps", "end": "final_eps", "until": "fraction"}
    epsilon = _rename(dict(_take(left, "epsilon")), names)
    return {"gradient_steps": int(updates)} | {f"exploration_{k}": x for k, x in epsilon.items()}


def _policy_kwargs(left: Settings, is_off_policy: bool) -> Settings:
    hidden = _take(left, "hidden")
    if is_off_policy:
        return {"net_arch": hidden, **_rename(left, {"activation": "activation_fn"})}
    renamed = _rename(left, {"activation": "activation_fn", "initial_log_std": "log_std_init"})
    return {"net_arch": {"pi": hidden, "vf": hidden}, **renamed}


def _lstm_kwargs(left: Settings) -> Settings:
    if left.get("memory") != "lstm":
        _expect(left, memory="none")
        return {}
    del left["memory"]
    width = _take(left, "memory_size")
    return {"lstm_hidden_size": width, "shared_lstm": True, "enable_critic_lstm": False}


def _vec_normalize(left: Settings, gamma: float) -> Settings | None:
    flags = _rename(
        left, {"normalise_observations": "norm_obs", "normalise_returns": "norm_reward"}
    )
    return {**flags, "gamma": gamma} if any(flags.values()) else None


def _rename(left: Settings, names: dict[str, str]) -> Settings:
    return {theirs: _take(left, ours) for ours, theirs in names.items()}


def _take(left: Settings, name: str) -> Any:
    if name not in left:
        raise ValueError(f"The case must state {name}, or each side would use its own default.")
    return left.pop(name)


def _expect(left: Settings, **values: object) -> None:
    for name, value in values.items():
        if (given := _take(left, name)) != value:
            raise ValueError(f"The peer cannot match {name} = {given!r}: use {value!r}.")


def _expect_nothing(left: Settings) -> None:
    if left:
        raise ValueError(f"The peer has no counterpart for {', '.join(left)}.")
