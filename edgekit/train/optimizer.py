"""Muon for the hidden convolutions and AdamW for the rest, with their state as plain tensors."""

import torch
from torch import Tensor, nn

MIN_MUON_WIDTH = 16


class Optimizer:
    """The model must be in channels-last layout."""

    def __init__(self, model: nn.Module) -> None:
        self._parameters = dict(model.named_parameters())
        # Muon takes matrices, so it gets views of the kernels.
        self._matrices = {
            name: _as_matrix(kernel.detach())
            for name, kernel in self._parameters.items()
            if kernel.ndim == 4 and min(kernel.shape[:2]) >= MIN_MUON_WIDTH
        }
        others = {name: parameter for name, parameter in self._parameters.items() if name not in self._matrices}
        self._optimizers: list[tuple[torch.optim.Optimizer, dict]] = [
            (torch.optim.AdamW(others.values(), betas=(0.9, 0.99), weight_decay=0.0, fused=True), others)
        ]
        if self._matrices:
            muon = torch.optim.Muon(self._matrices.values(), weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
            self._optimizers.append((muon, self._matrices))

    def step(self, rate: float) -> None:
        """Applies the gradients and clears them."""
        nn.utils.clip_grad_norm_(self._parameters.values(), 10.0, foreach=True)
        for name, matrix in self._matrices.items():
            gradient = self._parameters[name].grad
            matrix.grad = None if gradient is None else _as_matrix(gradient)
        for optimizer, _ in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        for parameter in self._parameters.values():
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for optimizer, tensors in self._optimizers
            for name, tensor in tensors.items()
            for key, value in optimizer.state[tensor].items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for optimizer, tensors in self._optimizers:
            for path, value in state.items():
                name, key = path.split("/")
                if name in tensors:
                    tensor = tensors[name]
                    like = torch.empty_like(tensor) if value.ndim else torch.empty((), device=tensor.device)
                    optimizer.state[tensor][key] = like.copy_(value)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)
