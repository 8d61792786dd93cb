"""PyTorch operations with a better standard ONNX form than the exporter finds by itself."""

import torch
from torch import Tensor


def scatter_max(values: Tensor, index: Tensor, rows: int) -> Tensor:
    """A grid of `rows` zero rows in which row index[i] is raised to values[i]."""
    grid = values.new_zeros(rows, int(values.shape[1]))
    return grid.scatter_reduce_(0, index.long()[:, None].expand_as(values), values, "amax")
