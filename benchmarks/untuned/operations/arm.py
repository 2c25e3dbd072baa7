"""A seven-joint arm near its target pose, where its motion is linear. Torques have no bounds."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from scipy.linalg import solve_discrete_are

from benchmarks.untuned.episodes import Mask, Optimum

Array = np.ndarray

SECONDS, FRICTION = 0.05, 0.2  # A step; N·m per radian a second.
FIRST_ANGLE, JOLT = 0.5, 0.02  # Standard deviations: radians, and radians a second.
SPEED_WEIGHT, TORQUE_WEIGHT = 0.02, 0.05  # Beside 1 for a squared radian.


def dynamics(joints: int) -> tuple[Array, Array]:
    """`A` and `B` in `x' = Ax + Bu`, where `x` is the angles and then their speeds."""
    places, eye = np.arange(joints), np.eye(joints)
    roots = np.sqrt(np.linspace(0.5, 0.1, joints))  # The shoulder moves the most mass.
    inertia = np.outer(roots, roots) * 0.5 ** np.abs(places[:, None] - places)
    push = SECONDS * np.linalg.inv(inertia)
    kept = eye - FRICTION * push
    return np.block([[eye, SECONDS * kept], [0 * eye, kept]]), np.vstack([SECONDS * push, push])


class Arm(gymnasium.Env):
    """Observes each joint's error and speed. It never ends by itself: give it a time limit."""

    def __init__(self, joints: int = 7) -> None:
        self.joints = joints
        self.drift, self.response = dynamics(joints)
        self.observation_space = Box(-np.inf, np.inf, (2 * joints,))
        self.action_space = Box(-np.inf, np.inf, (joints,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.state = np.zeros(2 * self.joints)
        self.state[: self.joints] = self.np_random.normal(0, FIRST_ANGLE, self.joints)
        return self.state.astype(np.float32), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        angles, speeds = self.state[: self.joints], self.state[self.joints :]
        costs = {
            "error_cost": angles @ angles,
            "speed_cost": SPEED_WEIGHT * (speeds @ speeds),
            "torque_cost": TORQUE_WEIGHT * float(action @ action),
        }
        self.state = self.drift @ self.state + self.response @ action
        self.state[self.joints :] += self.np_random.normal(0, JOLT, self.joints)
        return self.state.astype(np.float32), -float(sum(costs.values())), False, False, costs


def rule(obs: Array, mask: Mask = None) -> Array:
    """The same proportional and derivative gains on every joint."""
    angles, speeds = np.split(obs, 2)
    return -1.0 * angles - 0.3 * speeds


def optimum(env: gymnasium.Env) -> Optimum:
    """The Riccati equation's steady gain, because no clock is observed."""
    joints = env.unwrapped.joints
    a, b = dynamics(joints)
    q, r = np.diag(np.repeat([1, SPEED_WEIGHT], joints)), TORQUE_WEIGHT * np.eye(joints)
    p = solve_discrete_are(a, b, q, r)
    gain = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
    covariance, expected = np.diag(np.repeat([FIRST_ANGLE**2, 0], joints)), 0.0
    closed, jolts = a - b @ gain, np.diag(np.repeat([0, JOLT**2], joints))
    for _ in range(env.spec.max_episode_steps):
        expected -= np.trace((q + gain.T @ r @ gain) @ covariance)
        covariance = closed @ covariance @ closed.T + jolts
    return Optimum(lambda obs, mask: (-gain @ obs).astype(np.float32), float(expected))
