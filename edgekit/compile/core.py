"""Calls of the C core in a frame lane."""

from edgekit_export.graph import Graph
from edgekit_targets.operators import CoreCall, Out, Struct
from edgekit_targets.tensor import Count, Tensor


def call_core(
    graph: Graph, function: str, *arguments: Tensor | Count | Out | Struct | str | int, parts: int | None = None
) -> None:
    graph.add(CoreCall(f"edgekit_{function}", list(arguments), parts), function)
