import numpy as np
import pytest
import torch
from torch.nn import functional

from edgekit.compile.front_end import FrontEnd
from edgekit.config import load_pipeline
from edgekit.models.centerpoint import CenterPoint, Trunk
from edgekit.models.ptv3 import PatchAttention
from tests.detectors import TINY_VOXEL
from tests.runtime.test_voxels import detector, in_order, random_cloud, voxel_of_each_point


@torch.no_grad()
def test_the_sparse_backbone_is_a_dense_one_with_masks():
    torch.manual_seed(0)
    config = detector(TINY_VOXEL, "detector.range_m=[-3.2, -3.2, -5.0, 6.4, 3.2, 3.0]")
    cloud, trunk, pyramid = random_cloud(config, 400), Trunk(config).eval(), config.pyramid
    inputs = {name: torch.from_numpy(rows) for name, rows in FrontEnd(config, 400)(cloud).items()}
    for module in trunk.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.bias.normal_(std=0.3)

    def dense(layer, grid, mask, stencil=None):
        kernel, stride, pad = (
            (v[::-1] for v in (stencil.kernel, stencil.stride, stencil.pad)) if stencil else [(3,) * 3, 1, 1]
        )
        weight = layer.conv.weight.unflatten(1, (*kernel, -1)).movedim(-1, 1)
        mask = functional.max_pool3d(mask, kernel, stride, pad) if stencil else mask
        grid = functional.conv3d(grid, weight, None, stride, pad)
        return layer.activation(layer.norm(grid.flatten(2))).view_as(grid) * mask, mask

    (columns, rows, layers), (x, y, z) = (
        pyramid.lattices[0].size,
        np.array(in_order(voxel_of_each_point(config, cloud))).T,
    )
    grid, mask = torch.zeros(1, 6, layers + 1, rows, columns), torch.zeros(1, 1, layers + 1, rows, columns)
    grid[0, :, z, y, x], mask[0, 0, z, y, x] = inputs["features"].T, 1
    network = trunk.voxels
    grid, _ = dense(network.stem, grid, mask)
    for index, (block,) in enumerate(network.levels):
        if index:
            grid, mask = dense(network.downs[index - 1], grid, mask, pyramid.downs[index - 1])
        grid = torch.relu(dense(block.second, *dense(block.first, grid, mask))[0] + grid)
    expected = dense(network.output, grid, mask, pyramid.output)[0].transpose(1, 2).flatten(1, 2)
    assert expected.count_nonzero() > 100
    torch.testing.assert_close(trunk.image(inputs, (1, *trunk.image_shape)), expected, atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_padding_changes_no_real_voxels_result():
    torch.manual_seed(0)
    attention, rows, order = PatchAttention(32, 16), torch.randn(11, 32), torch.randperm(11)
    unpadded = attention(rows, order[None], order.argsort())
    torch.testing.assert_close(
        attention(rows, functional.pad(order, (0, 21), value=-1)[None], order.argsort()), unpadded
    )


@pytest.mark.parametrize("source", ["lidar-voxel", "lidar-ptv3", "centerpoint-voxel-nuscenes", "ptv3-nuscenes"])
def test_event_aware_backbones_move_the_same_parameters_to_the_shallow_levels(source):
    configs = [load_pipeline(source, [f"detector.voxels.event_aware={value}"]).detector for value in ("false", "true")]
    with torch.device("meta"):
        plain, aware = (sum(p.numel() for p in CenterPoint(config).parameters()) for config in configs)
    first, last = ([c.voxels.encoder[at].width ** 2 * c.voxels.encoder[at].blocks for c in configs] for at in (0, -1))
    assert aware == pytest.approx(plain, rel=0.03) and first[1] > first[0] and last[1] < last[0]
