"""The rewrites that come before layouts on any board, in their order."""

from .broadcast_sources import multiply_broadcasts_once
from .fusion import fuse
from .gather_gemms import find_gather_gemms
from .scatter_gemms import fuse_dense_scatters
from .sink_gathers import sink_gathers
from .skip_tiles import skip_tiles
from .sparse import Planner
from .thin_convs import widen_thin_convs


def rewrite_graph(planner: Planner) -> None:
    graph, board = planner.graph, planner.board
    find_gather_gemms(graph, board)
    fuse(graph)
    multiply_broadcasts_once(graph)
    sink_gathers(planner)
    widen_thin_convs(graph)
    skip_tiles(planner)
    graph.sort()
    fuse_dense_scatters(graph, board)
