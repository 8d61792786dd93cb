"""SSLA-Det in its parallel form, for training and as the reference for the recurrent step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from . import ssla_fused, ssla_scan
from .ssla_routing import STAGES, Route, StreamRouter, grid_shapes, latest, route_windows
from .ssla_scan import Folded

WIDTHS = {"S": 12, "B": 16, "M": 24, "L": 32}  # of the first stage; each later one doubles it
PRIOR_LOGIT = -math.log(99)


class SSLALayer(nn.Module):
    """Linear attention with one state for each window of `side` by `side` cells."""

    def __init__(self, inputs: int, width: int, side: int) -> None:
        super().__init__()
        self.inputs, self.width, self.side = inputs, width, side
        deviation = math.sqrt(2 / (inputs + width))
        self.scatter_conv_weights = nn.Parameter(deviation * torch.randn(side * side, width * inputs))
        self.gather_conv_weights = nn.Parameter(deviation * torch.randn(side * side, width * width))
        self.q_proj, self.v_proj, self.g_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.norm = nn.LayerNorm(width)
        self.input_proj = nn.Linear(inputs, width, bias=False) if inputs != width else None

    def folded(self) -> Folded:
        scatter = self.scatter_conv_weights.view(-1, self.width, self.inputs).permute(2, 0, 1).contiguous()
        gather = self.gather_conv_weights.view(-1, self.width, self.width)
        query, value, gate = (project(scatter).flatten(1) for project in (self.q_proj, self.v_proj, self.g_proj))
        return Folded(query, value, gate, (gather @ self.o_proj.weight).mT.flatten(0, 1))

    def forward(self, inputs: Tensor, cells: np.ndarray, read: np.ndarray, state: Tensor) -> Tensor:
        """Every event advances `state`. The result has a row for each event in `read`."""
        attend = ssla_fused.attend if inputs.device.type == "cpu" else ssla_scan.attend
        with torch.autocast(inputs.device.type, enabled=False):
            weights = self.folded()
            chosen = inputs if len(read) == len(inputs) else inputs.index_select(0, _tensor(read, inputs))
            residual = self.input_proj(chosen) if self.input_proj else chosen
        return self.norm(residual + attend(inputs, weights, self.side, cells, read, state))


class FoldedHead(NamedTuple):
    """raw = silu(features @ hidden + hidden_bias) @ predict + predict_bias"""

    hidden: Tensor  # (D, 2D)
    hidden_bias: Tensor
    predict: Tensor  # (2D, 5 + classes)
    predict_bias: Tensor


class _PointConv(nn.Conv2d):
    """A 1x1 convolution, as checkpoints store it, applied to rows."""

    def __init__(self, inputs: int, outputs: int, bias: float | None = None) -> None:
        super().__init__(inputs, outputs, 1)
        if bias is not None:
            nn.init.constant_(self.get_parameter("bias"), bias)

    def forward(self, rows: Tensor) -> Tensor:
        return functional.linear(rows, self.weight.flatten(1), self.bias)


class Head(nn.Module):
    """Features to rows of (tx, ty, tw, th, objectness, class logits). The lists of one are the checkpoints' layout."""

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.cls_convs, self.reg_convs = (
            nn.ModuleList([nn.Sequential(_PointConv(width, width), nn.BatchNorm1d(width), nn.SiLU())]) for _ in range(2)
        )
        self.cls_preds = nn.ModuleList([_PointConv(width, class_count, PRIOR_LOGIT)])
        self.reg_preds = nn.ModuleList([_PointConv(width, 4)])
        self.obj_preds = nn.ModuleList([_PointConv(width, 1, PRIOR_LOGIT)])

    def forward(self, features: Tensor) -> Tensor:
        shape, kind = self.reg_convs[0](features), self.cls_convs[0](features)
        return torch.cat([self.reg_preds[0](shape), self.obj_preds[0](shape), self.cls_preds[0](kind)], dim=1)

    def folded(self) -> FoldedHead:
        """With the running statistics."""
        hidden: list[Tensor] = []
        hidden_bias: list[Tensor] = []
        for branch in ("reg_convs", "cls_convs"):
            conv, norm, _ = self.get_submodule(f"{branch}.0").children()
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm1d)
            assert norm.running_mean is not None and norm.running_var is not None
            weight, bias = nn.utils.fuse_linear_bn_weights(
                conv.weight.flatten(1), conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            hidden.append(weight)
            hidden_bias.append(bias)
        names = ("reg_preds", "obj_preds", "cls_preds")
        box, objectness, classes = (self.get_parameter(f"{name}.0.weight").flatten(1) for name in names)
        predict = torch.block_diag(torch.cat([box, objectness]), classes)
        predict_bias = torch.cat([self.get_parameter(f"{name}.0.bias") for name in names])
        return FoldedHead(torch.cat(hidden).T, torch.cat(hidden_bias), predict.T, predict_bias)


class SSLADet(nn.Module):
    def __init__(self, size: str, class_count: int) -> None:
        super().__init__()
        self.size, self.class_count = size, class_count
        self.layers: list[SSLALayer] = []
        self.backbone = nn.ModuleDict()  # by slot; the gaps are pooling and dropout, which have no weights
        inputs = 2
        for stage in range(STAGES):
            width = WIDTHS[size] * 2**stage
            self.layers += [SSLALayer(inputs, width, 3 if stage else 1), SSLALayer(width, width, 3)]
            self.backbone[f"{4 * stage}"], self.backbone[f"{4 * stage + 1}"] = self.layers[-2:]
            inputs = width
        self.head = Head(inputs, class_count)

    def zero_states(self, samples: int, size: tuple[int, int]) -> list[Tensor]:
        """For each layer (samples, rows, columns, D), in an image of (width, height)."""
        shapes, like = grid_shapes(size), self.layers[0].norm.weight
        return [like.new_zeros(samples, *shapes[index // 2], layer.width) for index, layer in enumerate(self.layers)]

    def forward(self, route: Route, states: Sequence[Tensor] | None = None) -> Tensor:
        """The features of the last stage's events `read`. Advances `states`; without them, starts from zero."""
        states = states or self.zero_states(route.samples, route.size)
        features = _tensor(route.features, states[0])
        for index, stage in enumerate(route.stages):
            first, second = 2 * index, 2 * index + 1
            features = self.layers[first](features, stage.cells, np.arange(len(features)), states[first])
            features = self.layers[second](features, stage.cells, stage.read, states[second])
            if stage.merge is not None:
                merged = features.new_full((len(route.stages[index + 1].cells), features.shape[1]), -math.inf)
                features = merged.scatter_reduce(
                    0, _tensor(stage.merge, merged)[:, None].expand_as(features), features, "amax"
                )
        return features

    def cell_features(self, route: Route) -> Tensor:
        """From zero state, (samples * rows * columns, 8C): each head cell's latest output, or zero if it has none."""
        features, shape = self(route), (route.samples, *grid_shapes(route.size)[-1])
        cells = route.stages[-1].cells[route.stages[-1].read]
        last = latest(cells, shape)
        places = _tensor(np.ravel_multi_index(tuple(cells[last].T), shape), features)
        grid = features.new_zeros(math.prod(shape), features.shape[1])
        return grid.index_copy(0, places, features[_tensor(last, features)])

    def raw_head(self, events: np.ndarray, size: tuple[int, int], mode: str) -> Tensor:
        """(rows * columns, 5 + classes) after the events, from zero state. For inference, call `eval` first."""
        route = route_windows([events], size) if mode == "window" else StreamRouter(1, size).route([events])
        with torch.no_grad():
            return self.head(self.cell_features(route))


class Streams:
    """Several event streams side by side, with all that stream mode carries from one call to the next."""

    def __init__(self, model: SSLADet, count: int, size: tuple[int, int]) -> None:
        self._model, self.router, self.states = model, StreamRouter(count, size), model.zero_states(count, size)

    def reset(self, stream: int) -> None:
        self.router.reset(stream)
        for state in self.states:
            state[stream] = 0

    def push(self, events: Sequence[np.ndarray]) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The features, cells (stream, y, x) and times of the events that reach the head. Gradients stop at a call."""
        route = self.router.route(events)
        return self._model(route, self.states), route.stages[-1].cells, route.stages[-1].t_us


def _tensor(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.as_tensor(array, device=like.device)
