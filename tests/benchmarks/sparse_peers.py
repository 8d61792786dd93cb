"""Other ways to run the sparse convolutions of one of our models, with the same weights."""

import copy
import functools
import importlib.util

import numpy as np
import torch

from edgekit.models.sparse import NormalisedConv, SparseConv


def with_gather_gemm(model):
    """Each tap gathers the rows that exist, multiplies them and adds them to their outputs. A map's lists of pairs are
    made once, outside the timing."""

    @functools.cache
    def pairs_of(neighbours):
        targets = [(column >= 0).nonzero()[:, 0] for column in neighbours.T]
        return [(column[rows].long(), rows) for column, rows in zip(neighbours.T, targets, strict=True)]

    def forward(by_tap, rows, neighbours):
        sums = rows.new_zeros(len(neighbours), by_tap.shape[2])
        for weight, (sources, targets) in zip(by_tap, pairs_of(neighbours), strict=True):
            if len(targets) == len(sums):
                sums.addmm_(rows.index_select(0, sources), weight)
            else:
                sums.index_add_(0, targets, rows.index_select(0, sources) @ weight)
        return sums

    def convert(conv, rows, neighbours):
        by_tap = conv.weight.T.reshape(neighbours.shape[1], rows.shape[1], -1).contiguous()
        conv.forward = functools.partial(forward, by_tap)
        return conv.forward(rows, neighbours)

    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, SparseConv):
            module.forward = functools.partial(convert, module)
    return model


def has_spconv():
    return importlib.util.find_spec("spconv") is not None


def first_cells(config, cloud):
    low, size = np.float32(config.range_m[:3]), np.array(config.pyramid.lattices[0].size)
    at = np.floor((cloud[:, :3] - low) / np.float32([config.cell_m, config.cell_m, config.voxels.layer_m])).astype(int)
    x, y, z = at[((at >= 0) & (at < size)).all(axis=1) & (cloud[:, 2] < config.range_m[5])].T
    return torch.from_numpy(np.unique((y * size[0] + x) * size[2] + z))


def spconv_backbone(network, pyramid, cells):
    """For a residual SparseConvNetwork and its first level's cells. spconv builds its maps in each call."""
    import spconv.pytorch as spconv

    def layer(ours: NormalisedConv, kind, kernel, **settings):
        outputs, taps = ours.conv.out_features, kernel[0] * kernel[1] * kernel[2]
        conv = kind(ours.conv.in_features // taps, outputs, kernel[::-1], bias=False, **settings).eval()
        conv.weight.data = ours.conv.weight.data.reshape(conv.weight.shape)

        def run(tensor):
            tensor = conv(tensor)
            return tensor.replace_feature(ours.activation(ours.norm(tensor.features)))

        return run

    def strided(ours, stencil):
        return layer(ours, spconv.SparseConv3d, stencil.kernel, stride=stencil.stride[::-1], padding=stencil.pad[::-1])

    def residual(block, key):
        first, second = (layer(c, spconv.SubMConv3d, (3, 3, 3), indice_key=key) for c in (block.first, block.second))
        return lambda tensor: tensor.replace_feature(torch.relu(second(first(tensor)).features + tensor.features))

    layers = [layer(network.stem, spconv.SubMConv3d, (3, 3, 3), indice_key="0")]
    for index, blocks in enumerate(network.levels):
        layers += [strided(network.downs[index - 1], pyramid.downs[index - 1])] if index else []
        layers += [residual(block, str(index)) for block in blocks]
    layers.append(strided(network.output, pyramid.output))
    columns, rows, high = pyramid.lattices[0].size
    y, x, z = torch.unravel_index(cells, (rows, columns, high))
    indices = torch.stack([torch.zeros_like(z), z, y, x], 1).int()

    def run(features):
        start = spconv.SparseConvTensor(features, indices, [high + 1, rows, columns], 1)
        return functools.reduce(lambda tensor, step: step(tensor), layers, start).features

    return run
