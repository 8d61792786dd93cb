import json

import numpy as np
import pytest
import torch

from edgekit.models import ssla_fused, ssla_scan
from edgekit.models.ssla import WIDTHS, SSLADet, SSLALayer, Streams
from edgekit.models.ssla_routing import StreamRouter, route_windows
from tests.ssla_weights import golden_events, random_events, seeded_model

GEN1 = (304, 240)


@pytest.mark.parametrize("mode", ["window", "stream"])
@pytest.mark.parametrize("size", ["S", "L"])
def test_golden_survivors_and_raw_head(shared, size, mode):
    golden = np.load(shared / f"golden/ssla/{size}_{mode}.npz")
    events = golden_events(golden)
    route = route_windows([events], GEN1) if mode == "window" else StreamRouter(1, GEN1).route([events])
    for index, stage in enumerate(route.stages):
        xyt = np.column_stack([stage.cells[:, :0:-1], stage.t_us])
        np.testing.assert_array_equal(xyt, golden[f"stage{index}_xyt"])
    np.testing.assert_allclose(route.features, golden["input_feat"], atol=1e-7)
    np.testing.assert_allclose(seeded_model(size).raw_head(events, GEN1, mode), golden["head_raw"], atol=3e-5)


@pytest.mark.parametrize("size", WIDTHS)
def test_the_float_tensors_are_those_of_published_checkpoints(shared, size):
    keys = json.loads((shared / "golden/ssla/keys.json").read_text())[size]
    state = SSLADet(size, 2).state_dict()
    ours = {key: list(tensor.shape) for key, tensor in state.items() if tensor.is_floating_point()}
    assert ours == {key: entry["shape"] for key, entry in keys.items() if entry["dtype"] == "float32"}


def attend_and_gradients(attend, side, width, share_read, half=False):
    torch.manual_seed(0)
    layer, state = SSLALayer(5, width, side), torch.randn(4, 5, 7, width)
    samples = [random_events(seed, count, (7, 5)) for seed, count in enumerate([300, 0, 1, 150])]
    cells = StreamRouter(4, (7, 5)).route(samples).stages[0].cells
    inputs = torch.randn(len(cells), 5, requires_grad=True)
    read = np.flatnonzero(np.random.default_rng(0).random(len(cells)) < share_read)
    weights = layer.folded()
    with torch.autocast("cpu", enabled=half):
        result = attend(inputs, weights, side, cells, read, state).float()
    return result, state, *torch.autograd.grad(result, [inputs, *weights], torch.randn(result.shape))


@pytest.mark.parametrize(("side", "width", "share_read"), [(1, 12, 1), (3, 12, 0.3), (3, 32, 1), (3, 7, 0.01)])
@pytest.mark.parametrize("half", [False, True])
def test_the_fused_scan_matches_the_plain_one(monkeypatch, side, width, share_read, half):
    monkeypatch.setattr(ssla_fused, "BLOCK_VALUES", 1000)
    plain = attend_and_gradients(ssla_scan.attend, side, width, share_read)
    for attend in (ssla_fused.attend, ssla_scan.attend):
        for got, wanted in zip(attend_and_gradients(attend, side, width, share_read, half), plain, strict=True):
            assert (got - wanted).abs().max() <= (3e-2 if half else 1e-5) * wanted.abs().max()


@pytest.mark.parametrize("mode", ["window", "stream"])
def test_the_whole_model_learns_the_same_through_the_plain_scan(monkeypatch, mode):
    samples, model, results = [random_events(seed, 900, (21, 13), 200) for seed in range(2)], seeded_model("S"), []
    for attend in (ssla_fused.attend, ssla_scan.attend):
        monkeypatch.setattr(ssla_fused, "attend", attend)
        route = route_windows(samples, (21, 13)) if mode == "window" else StreamRouter(2, (21, 13)).route(samples)
        raw = model.head(model.cell_features(route))
        results.append([raw, *torch.autograd.grad(raw.square().mean(), list(model.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("plain", [False, True])
def test_a_stream_depends_neither_on_its_pieces_nor_on_its_neighbours(monkeypatch, plain):
    if plain:
        monkeypatch.setattr(ssla_fused, "attend", ssla_scan.attend)
    size, model = (27, 19), seeded_model("S")
    events, other = random_events(0, 3000, size), random_events(1, 500, size)
    whole, _, _ = Streams(model, 1, size).push([events])
    streams, parts = Streams(model, 2, size), []
    streams.push([other, other])
    streams.reset(1)
    for piece in np.split(events, [0, 1, 2, 700]):
        features, cells, _ = streams.push([other[: len(piece)], piece])
        parts.append(features[cells[:, 0] == 1])
    torch.testing.assert_close(torch.cat(parts), whole, atol=1e-4, rtol=0)


def test_windows_in_a_batch_are_independent():
    size, model = (27, 19), seeded_model("B", 3)
    samples = [random_events(seed, count, size, 50) for seed, count in enumerate([800, 0, 300])]
    together = model.head(model.cell_features(route_windows(samples, size)))
    alone = torch.cat([model.raw_head(events, size, "window") for events in samples])
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)


def test_a_window_keeps_the_first_50_of_a_pixels_last_512_events():
    events = random_events(0, 600, (1, 1))
    events["t"] = np.arange(600) * 10
    route = route_windows([events], (8, 8))
    assert route.stages[0].t_us.tolist() == list(range(880, 1380, 10))
    assert route.features[:2, 0].tolist() == pytest.approx([1, 1e-4])


@pytest.mark.parametrize(("start_us", "offsets_us"), [(40_000_000, [0, 0, 4, 8]), (10**15, [0, 1, 3, 7])])
def test_a_window_rounds_its_times_as_published_but_not_late_ones(start_us, offsets_us):
    events = random_events(0, 4, (8, 8))
    events["t"] = start_us + np.array([0, 1, 3, 7])
    t_us = route_windows([events], (8, 8)).stages[0].t_us
    assert (t_us - t_us[0]).tolist() == offsets_us


@pytest.mark.parametrize("attend", [ssla_fused.attend, ssla_scan.attend])
def test_a_batch_without_events_has_zero_gradients(monkeypatch, attend):
    monkeypatch.setattr(ssla_fused, "attend", attend)
    model = seeded_model("S")
    features = model.cell_features(route_windows([random_events(0, 0, (9, 9))] * 2, (9, 9)))
    features.sum().backward()
    assert features.shape == (8, 96) and not any(weight.grad.any() for weight in model.backbone.parameters())


def test_the_folded_head_is_the_head():
    head, features = seeded_model("S", 5).head, torch.randn(9, 96, generator=torch.Generator().manual_seed(0))
    hidden, hidden_bias, predict, predict_bias = head.folded()
    folded = torch.nn.functional.silu(features @ hidden + hidden_bias) @ predict + predict_bias
    torch.testing.assert_close(folded, head(features))


def test_events_outside_the_image_never_reach_the_kernels():
    with pytest.raises(ValueError, match="outside the 8x8 image"):
        seeded_model("S").raw_head(random_events(0, 50, (9, 8)), (8, 8), "stream")
