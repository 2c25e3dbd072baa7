"""Sharing out a compiled loop's environments over devices. XLA adds what passes between them."""

from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree


class Devices:
    def __init__(self, count: int, num_envs: int) -> None:
        if count > len(found := jax.local_devices()):
            raise TolmanError(
                f"devices is {count}, and JAX sees {len(found)}. Lower it or, to simulate them on "
                f"a CPU, set the environment variable JAX_NUM_CPU_DEVICES={count}."
            )
        if num_envs % count:
            raise TolmanError(f"num_envs is {num_envs}. Make it a multiple of devices, {count}.")
        self._mesh = Mesh(found[:count], "envs") if count > 1 else None

    @property
    def replicated(self) -> dict[str, Any]:
        """Arguments for `jax.jit`. Between calls, each device has all of every array."""
        if self._mesh is None:
            return {}
        whole = NamedSharding(self._mesh, PartitionSpec())
        return {"in_shardings": whole, "out_shardings": whole}

    def split(self, rows: Tree) -> Tree:
        """Leaves of `[N, ...]`, with a share of the environments on each device."""
        if self._mesh is None:
            return rows
        shares = NamedSharding(self._mesh, PartitionSpec("envs"))
        return jax.lax.with_sharding_constraint(rows, shares)
