"""A policy's best action as an ONNX graph, traced from the definition that trained it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tolman.export.interface import inputs_by_name, outputs_by_name
from tolman.export.verification import require_same_actions
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.io.files import replacing
from tolman.runtime.layers import patches
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Choice
from tolman.runtime.trees import tree_map

BATCH = "batch"


def write_onnx(policy: Policy, path: Path, origin: dict[str, Any]) -> None:
    write_verified(to_model(policy, origin), policy, path)


def to_model(policy: Policy, origin: dict[str, Any]) -> Any:
    """The ONNX model of `policy`."""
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
    return model


def write_verified(model: Any, policy: Policy, path: Path) -> None:
    """Write `model`, only if ONNX Runtime acts on it as `policy` does."""
    runtime = import_extra("onnxruntime", "onnx")
    content, options = model.SerializeToString(), runtime.SessionOptions()
    options.log_severity_level = 3
    session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    require_same_actions(policy, session)
    with replacing(path) as file:
        file.write(content)


def _traced(policy: Policy, xp: Any) -> Any:
    network, spaces = policy.network, policy.network.spaces

    def argument(like: Any) -> Array:
        return xp.argument(shape=(BATCH, *like.shape), dtype=xp.from_numpy_dtype(like.dtype))

    def cast(values: Array, dtype: Any) -> Array:
        return xp.astype(values, xp.from_numpy_dtype(np.dtype(dtype)))

    def stored(leaf: Box | Choice, given: Array) -> Array:
        if isinstance(leaf, Choice):
            given = cast(given, np.int64) - leaf.start.astype(np.int64)
        return cast(given, leaf.stored_dtype)

    obs = tree_map(argument, spaces.observation)
    memory = tree_map(lambda x: argument(np.asarray(x)), policy.initial_memory())
    mask = argument(np.zeros(spaces.options, bool)) if spaces.masked else None
    seen, params = tree_map(stored, spaces.observation, obs), tree_map(xp.asarray, policy.params)
    proposal, later = network.propose(params, seen, mask, memory, None, _product)
    action = tree_map(lambda leaf, x: cast(x, leaf.dtype), spaces.action, proposal.action)
    model = xp.build(inputs_by_name(obs, mask, memory), outputs_by_name(action, later))
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = BATCH
    return model


def _product(x: Array, weight: Array, bias: Array | None, window: int | None = None) -> Array:
    """One plain MatMul. The `@` of ndonnx branches on empty inputs, and so loses every shape."""
    from spox.opset.ai.onnx.v21 import matmul  # type: ignore[attr-defined]

    xp, x = namespace(x, weight), x if window is None else patches(x, window)
    y = xp.asarray(matmul(x.unwrap_spox(), weight.unwrap_spox()))
    return y if bias is None else y + bias
