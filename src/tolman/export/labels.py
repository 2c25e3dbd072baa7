"""A policy that was learned from a table may choose among words, which a graph cannot hold."""

from dataclasses import replace
from typing import Any

from tolman.export.interface import inputs_by_name, outputs_by_name
from tolman.runtime.errors import warn
from tolman.runtime.labels import Labelled
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.spaces import Choice
from tolman.runtime.trees import tree_map


def by_position(policy: Policy, origin: dict[str, Any]) -> tuple[Policy, dict[str, Any]]:
    """The policy with each label replaced by its position, and an `origin` that lists them."""
    spaces = policy.network.spaces
    named = inputs_by_name(spaces.observation, None, None) | outputs_by_name(spaces.action, None)
    labels = {name: x.labels.tolist() for name, x in named.items() if isinstance(x, Labelled)}
    if not labels:
        return policy, origin
    warn(
        "In the ONNX graph, each of these values is given as its index in its list, counted from "
        f"0: {labels!r:.500}. The graph's metadata has the lists too."
    )
    observation, action = tree_map(
        lambda x: Choice(x.counts, x.start) if isinstance(x, Labelled) else x,
        (spaces.observation, spaces.action),
    )
    network, spaces = network_of(policy), replace(spaces, observation=observation, action=action)
    encoder, head = (
        replace(network.encoder, space=observation),
        replace(network.head, spaces=spaces),
    )
    plain = replace(network, spaces=spaces, encoder=encoder, head=head)
    return replace(policy, network=plain), origin | {"labels": labels}
