"""The tilings that `edgekit tune` may give a convolution, and the key under which it keeps the best."""

import dataclasses
import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..board import Board
from ..choices import Space, choose
from ..expr import ceil_div
from ..operators import PAIR_TILE, Conv, SparseConv, Tiling
from ..tensor import capacity
from .tiling import MAX_TILE, algorithms, candidates, cheapest_tiling, unit_count

BEST_TILES, BEST_SMALL_TILES, OPTIONS_A_TILE = 12, 4, 250
# A bundle runs on any number of threads, so no option may share its work much less evenly than the default does.
GUARDED_THREADS, MOST_IDLING = (2, 4), 1.1


def choose_tiling(conv: Conv, board: Board, largest_tile: int = MAX_TILE, share: float | None = None) -> Tiling:
    """`share` is the part of the positions that a sparse convolution is expected to compute."""
    largest_tile = min(largest_tile, _largest_valid(conv, share))
    conv.fixed_tile = conv.fixed_tile and tuple(min(side, largest_tile) for side in conv.fixed_tile)
    return choose(conv, ConvSpace(conv, board, largest_tile, share))


def _largest_valid(conv: Conv, share: float | None) -> int:
    """A sparse layout's tiles are squares of neighbours, which those of a dilated convolution are not. With one
    input channel, Winograd's transforms would only add rounding."""
    dilated = share is not None and any(window.dilation > 1 for window in conv.windows)
    return 1 if dilated or conv.weights.shape[2] == 1 else MAX_TILE


def choose_pair_tile(conv: SparseConv, board: Board) -> Tiling:
    """The tiling that it has is the default."""
    assert conv.tiling
    return choose(conv, PairSpace(conv, board, conv.tiling))


def _sides(values: Iterable[object]) -> str:
    return "x".join(map(str, values))


def _extents(conv: Conv) -> str:
    return _sides(w.positions if isinstance(w.positions, int) else f"<={capacity(w.positions)}" for w in conv.windows)


@dataclass(frozen=True)
class ConvSpace(Space[Tiling]):
    conv: Conv
    board: Board
    largest_tile: int  # of the default. It is a guess at how clustered the cells are, which tuning may overrule
    share: float | None

    @property
    def key(self) -> str:
        conv = self.conv
        words = ["conv {}>{} at {}".format(*conv.weights.shape[2:], _extents(conv))]
        for name in ("kernel", "stride", "dilation", "upscale"):
            if max(values := [getattr(window, name) for window in conv.windows], default=1) > 1:
                words.append(f"{name} {_sides(values)}")
        words += ["scatter"] * bool(conv.scatter) + [f"sparse {self._rounded_share:g}"] * (self.share is not None)
        return " ".join([*words, conv.precision, *([f"tile {_sides(conv.fixed_tile)}"] if conv.fixed_tile else [])])

    @property
    def _rounded_share(self) -> float:
        return 1.0 if self.share is None else float(f"{self.share:.2g}")

    def default(self) -> Tiling:
        return cheapest_tiling(self.conv, self.board, self.largest_tile, 1.0 if self.share is None else self.share)

    def valid(self, text: str) -> Iterator[Tiling]:
        for tile in algorithms(self.conv, _largest_valid(self.conv, self.share)):
            if text.startswith(f"tile={_sides(tile)} "):
                yield from (tiling for _, tiling in self._candidates(tile, wide=True))

    def options(self, threads: int) -> dict[Tiling, float]:
        default, options = self.default(), dict[Tiling, float]()
        for tile in self._promising_tiles():
            units = unit_count(self.conv, tile, self._rounded_share)
            limits = [(n, MOST_IDLING * self._idling(default, n)) for n in GUARDED_THREADS]
            costs = {
                tiling: cycles * self._idling(tiling, threads, units)
                for cycles, tiling in self._candidates(tile, wide=True)
                if all(self._idling(tiling, n, units) <= limit for n, limit in limits)
            }
            options.update(heapq.nsmallest(OPTIONS_A_TILE, costs.items(), key=lambda item: item[1]))
        return options

    def _candidates(self, tile: tuple[int, ...], wide: bool) -> Iterator[tuple[float, Tiling]]:
        return candidates(self.conv, self.board, tile, unit_count(self.conv, tile, self._rounded_share), wide)

    def _promising_tiles(self) -> list[tuple[int, ...]]:
        """The model's favourites, those that the default chose among, and the direct algorithm."""
        tiles = list(algorithms(self.conv, _largest_valid(self.conv, self.share)))
        costs = {tile: min((cycles for cycles, _ in self._candidates(tile, False)), default=0) for tile in tiles}
        ranked = sorted(filter(costs.get, tiles), key=costs.__getitem__)
        small = [tile for tile in ranked if max(tile, default=1) <= max(self.largest_tile, 2)]
        return list(dict.fromkeys([*ranked[:BEST_TILES], *small[:BEST_SMALL_TILES], tiles[0]]))

    def _idling(self, tiling: Tiling, threads: int, units: int = 0) -> float:
        """The time on these threads over that of a perfect share."""
        units = units or unit_count(self.conv, tiling.tile, self._rounded_share)
        items = tiling.splits * (1 if self.conv.scatter else ceil_div(units, tiling.batch))
        return ceil_div(items, threads) * threads / items


@dataclass(frozen=True)
class PairSpace(Space[Tiling]):
    """A gather-GEMM has only its register tile to choose, and the direct template's model ranks those."""

    conv: SparseConv
    board: Board
    modelled: Tiling

    @property
    def key(self) -> str:
        _, taps, depth, channels = self.conv.weights.shape
        return f"pairs {depth}>{channels} at {_extents(self.conv)} taps {taps} {self.conv.precision}"

    def default(self) -> Tiling:
        return self.modelled

    def options(self, threads: int) -> dict[Tiling, float]:
        costs = candidates(self.conv, self.board, (1,), PAIR_TILE, wide=True)
        return {
            dataclasses.replace(self.modelled, rows=tiling.rows, vectors=tiling.vectors, paired=tiling.paired): cycles
            for cycles, tiling in sorted(costs, key=lambda option: -option[0])  # the cheapest of each stays
        }
