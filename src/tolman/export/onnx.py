"""A policy's best action as an ONNX graph, traced from the definition that trained it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tolman.export.interface import inputs_by_name, is_sequence, outputs_by_name
from tolman.export.labels import by_position
from tolman.export.picks import best_action
from tolman.export.verification import require_same_actions
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.io.files import replacing
from tolman.runtime.io.kinds import marked, require_replaceable
from tolman.runtime.labels import Labelled
from tolman.runtime.layers import patches
from tolman.runtime.model.network import Model
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.policy_map import Policies
from tolman.runtime.spaces import Box, Choice, RowChoice, Set, convert
from tolman.runtime.trees import Tree, named_leaves, tree_map, unflatten

BATCH = "batch"


def write_onnx(
    policies: Policies, path: Path, origin: dict[str, Any], with_torso: Callable[[Policy], Policy]
) -> None:
    """Write the graph of one policy, only if ONNX Runtime acts on it as the policy does."""
    policy, origin = by_position(with_torso(policies.policy_for(None)), origin)
    runtime = import_extra("onnxruntime", "onnx")  # Tracing uses it too.
    try:
        model = _traced(policy, import_extra("ndonnx", "onnx"))
    except (AttributeError, TypeError, ValueError) as error:
        if policy.network.torso is None or isinstance(error, TolmanError):
            raise
        raise TolmanError(
            f"The custom torso cannot be traced to ONNX ({error!s:.200}). Write it on the layers "
            "of tolman.runtime and the array API, or export to .npz."
        ) from None
    model.producer_name = "tolman"
    model.metadata_props.add(key="tolman", value=json.dumps(origin))
    content, options = model.SerializeToString(), runtime.SessionOptions()
    options.log_severity_level = 3
    session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    require_same_actions(policy, session)
    require_replaceable(path, marked("a policy in ONNX", rb"\A\x08.\x12\x06tolman"))
    with replacing(path) as file:
        file.write(content)


def _traced(policy: Policy, xp: Any) -> Any:
    network, spaces = policy.network, policy.network.spaces
    obs, present, mask = _arguments(network, xp)
    memory = tree_map(lambda x: _argument(xp, np.shape(x), x.dtype), policy.initial_memory())
    given = tree_map(
        lambda x, *pair: pair if is_sequence(x) else pair[0], spaces.observation, obs, present
    )
    seen, params = convert(spaces.observation, given), tree_map(xp.asarray, policy.params)
    if spaces.picks:
        action, later = best_action(network_of(policy), params, seen, mask, memory, _product)
    else:
        proposal, later = network.propose(params, seen, mask, memory, None, _product)
        action = proposal.action
    action = tree_map(lambda leaf, x: _as_member(xp, leaf, x), spaces.action, action)
    model = xp.build(inputs_by_name(obs, mask, memory, present), outputs_by_name(action, later))
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = BATCH
    return model


def _as_member(xp: Any, leaf: Box | Choice, action: Array) -> Array:
    if isinstance(leaf, Labelled):
        return xp.take(xp.asarray(leaf.labels), action, axis=0)
    return xp.astype(action, xp.from_numpy_dtype(leaf.dtype))


def _arguments(network: Model, xp: Any) -> tuple[Tree, Tree, Tree]:
    """The observation, the flags for the rows of each `Sequence`, and the mask."""
    spaces = network.spaces
    named = list(named_leaves(spaces.observation))
    rows = {
        path: f"rows{path}" if network.takes_any_rows else x.most for path, x in spaces.sets.items()
    }

    def observed(path: str, leaf: Box | Choice | Set) -> Tree:
        if isinstance(leaf, Set):
            return tree_map(lambda x: _argument(xp, (rows[path], *x.shape), x.dtype), leaf.row)
        return _argument(xp, leaf.shape, leaf.dtype)

    def options(leaf: Box | Choice) -> Array:
        size: int | str = leaf.size
        if isinstance(leaf, RowChoice) and network.takes_any_rows:
            size = rows[leaf.path] if leaf.size == leaf.most else f"options{leaf.path}"
        return _argument(xp, (size,), bool) if isinstance(leaf, Choice) else None

    obs = [observed(*pair) for pair in named]
    present = [_argument(xp, (rows[path],), bool) if is_sequence(x) else None for path, x in named]
    mask = (
        tree_map(options, spaces.action) if spaces.picks else _argument(xp, (spaces.options,), bool)
    )
    nested = (unflatten(spaces.observation, x) for x in (obs, present))
    return next(nested), next(nested), mask if spaces.needs_mask else None


def _argument(xp: Any, shape: tuple[int | str, ...], dtype: DTypeLike) -> Array:
    return xp.argument(shape=(BATCH, *shape), dtype=xp.from_numpy_dtype(np.dtype(dtype)))


def _product(x: Array, weight: Array, bias: Array | None, window: int | None = None) -> Array:
    """One plain MatMul. The `@` of ndonnx branches on empty inputs, and so loses every shape."""
    from spox.opset.ai.onnx.v21 import matmul  # type: ignore[attr-defined]

    xp, x = namespace(x, weight), x if window is None else patches(x, window)
    y = xp.asarray(matmul(x.unwrap_spox(), weight.unwrap_spox()))
    return y if bias is None else y + bias
