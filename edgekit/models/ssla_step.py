"""SSLA-Det as it is deployed: folded, one event at a time, with its state as inputs and outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .ssla import SSLADet, SSLALayer


class LayerStep(nn.Module):
    """Windows are in raster order of their centres, the reverse of the training order, as they lie in the state."""

    query: Tensor
    value: Tensor
    gate: Tensor
    out: Tensor
    residual: Tensor | None

    def __init__(self, layer: SSLALayer) -> None:
        super().__init__()
        self.side, self.width, self.norm = layer.side, layer.width, layer.norm
        for name, matrix in layer.folded()._asdict().items():
            axis = 0 if name == "out" else 1
            self.register_buffer(
                name, matrix.detach().unflatten(axis, (-1, self.width)).flip(axis).flatten(axis, axis + 1)
            )
        self.register_buffer("residual", layer.input_proj.weight.detach().T.contiguous() if layer.input_proj else None)

    def forward(self, inputs: Tensor, state: Tensor, inside: Tensor | None) -> tuple[Tensor, Tensor]:
        flat = torch.sigmoid(inputs @ self.gate) * state.flatten(1) + inputs @ self.value
        state = flat.view_as(state) if inside is None else flat.view_as(state) * inside[:, :, None]
        attended = ((inputs @ self.query) * state.flatten(1)) @ self.out
        return self.norm(attended + (inputs if self.residual is None else inputs @ self.residual)), state


class Step(nn.Module):
    """One event of each of N streams, through all stages. The caller keeps the states of the stages that it reaches.

    `event` is (N, 2): interval and polarity. `inside` is (N, stages, 9): 1 for each window that lies in the grid.
    Each state is (N, windows, width). It returns the last layer's features and the new states.
    """

    def __init__(self, model: SSLADet) -> None:
        super().__init__()
        self.layers = [LayerStep(layer) for layer in model.layers]
        self.steps = nn.ModuleList(self.layers)

    def forward(self, event: Tensor, inside: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        features, updated = event, []
        for index, (layer, state) in enumerate(zip(self.layers, states, strict=True)):
            features, state = layer(features, state, inside[:, index // 2] if layer.side > 1 else None)
            updated.append(state)
        return features, *updated


class HeadStep(nn.Module):
    """From cells' features to their raw rows."""

    hidden: Tensor
    hidden_bias: Tensor
    predict: Tensor
    predict_bias: Tensor

    def __init__(self, model: SSLADet) -> None:
        super().__init__()
        for name, tensor in model.head.folded()._asdict().items():
            self.register_buffer(name, tensor.detach().contiguous())

    def forward(self, features: Tensor) -> tuple[Tensor]:
        return (functional.silu(features @ self.hidden + self.hidden_bias) @ self.predict + self.predict_bias,)
