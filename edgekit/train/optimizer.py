"""Muon for the hidden matrices and AdamW for the rest, with their state as plain tensors."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

MIN_MUON_WIDTH = 16


def kernel_matrix(name: str, kernel: Tensor) -> Tensor | None:
    """The model must be in channels-last layout."""
    hidden = kernel.ndim == 4 and min(kernel.shape[:2]) >= MIN_MUON_WIDTH
    return kernel.permute(0, 2, 3, 1).flatten(1) if hidden else None


class Optimizer:
    """`as_matrix` gives Muon's view of a parameter or its gradient, or None to leave the parameter to AdamW."""

    def __init__(
        self,
        model: nn.Module,
        as_matrix: Callable[[str, Tensor], Tensor | None] = kernel_matrix,
        adam_betas: tuple[float, float] = (0.9, 0.99),
        adam_decay: float = 0.0,
        max_norm: float = 10.0,
    ) -> None:
        self._parameters, self._as_matrix, self._max_norm = dict(model.named_parameters()), as_matrix, max_norm
        views = {name: as_matrix(name, parameter.detach()) for name, parameter in self._parameters.items()}
        self._matrices = {name: view for name, view in views.items() if view is not None}
        others = {name: parameter for name, parameter in self._parameters.items() if name not in self._matrices}
        self._optimizers: list[tuple[torch.optim.Optimizer, dict]] = [
            (torch.optim.AdamW(others.values(), betas=adam_betas, weight_decay=adam_decay, fused=True), others)
        ]
        if self._matrices:
            muon = torch.optim.Muon(self._matrices.values(), weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
            self._optimizers.append((muon, self._matrices))

    def step(self, rate: float) -> None:
        """Applies the gradients and clears them."""
        nn.utils.clip_grad_norm_(self._parameters.values(), self._max_norm, foreach=True)
        for name, matrix in self._matrices.items():
            gradient = self._parameters[name].grad
            matrix.grad = None if gradient is None else self._as_matrix(name, gradient)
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


def restore_learning(model: nn.Module, optimizer: Optimizer, state: dict[str, Tensor]) -> None:
    """From the model's state and the optimiser's in one dictionary. Only the optimiser's names hold a slash."""
    model.load_state_dict({name: value for name, value in state.items() if "/" not in name})
    optimizer.restore({name: value for name, value in state.items() if "/" in name})
