import numpy as np
import torch

from edgekit_export.accurate_norms import with_accurate_norms
from edgekit_export.reference import run_reference
from edgekit_export.torch_export import export_onnx


class Normed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.GroupNorm(2, 4, eps=1e-3)

    def forward(self, grid):
        return (self.norm(grid),)


def test_a_large_and_nearly_constant_grid_is_normalised_to_float32s_precision():
    grid = np.where(np.random.default_rng(0).random((1, 4, 8, 200, 200)) < 0.01, 3, 0.7).astype(np.float32)
    exported, _ = export_onnx(Normed(), [{"grid": grid}], ["normed"], {})
    expected = Normed().double()(torch.from_numpy(grid).double())[0].detach().numpy()
    accurate = with_accurate_norms(exported)
    assert len(accurate.graph.node) > len(exported.graph.node)
    np.testing.assert_allclose(run_reference(accurate, {"grid": grid})["normed"], expected, rtol=0, atol=5e-5)
