import numpy as np
import pytest
import torch
from pydantic import ValidationError

from edgekit.completion_config import CompletionConfig
from tests.rapidlidar_weights import GOLDEN, GOLDEN_REFINED, PAPER, changed, seeded_model

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def golden(shared):
    return dict(np.load(shared / "golden/rapidlidar/parity.npz"))


def inputs(golden, queries):
    return [torch.from_numpy(array) for array in (golden["x"], golden["idx"][:queries], golden["noise"][:queries])]


def test_every_stage_matches_the_golden_arrays(golden):
    model = seeded_model(GOLDEN)
    extractor, rounds, seen = model.feature_extractor, model.reconstruction.deform_attn_layers, []
    for module in (extractor, extractor.feature_proj, model.adaptive_init, *rounds):
        module.register_forward_hook(lambda _module, _inputs, output: seen.append(output))
    completed = model(*inputs(golden, 20_000))
    (grids, maps), at_seeds, moved, *queries = seen

    arrays = {"P": completed[:, 0], "P_init": extractor.into_box(moved), "f_seed_s": at_seeds[::1000]}
    arrays |= {f"F{level}_s": grids[level].flatten()[::step] for level, step in enumerate((499, 127, 31, 7))}
    arrays |= {f"B{level}_s": maps[level].flatten()[::step] for level, step in enumerate((23, 13, 7, 7, 7))}
    arrays |= {f"q{index}_s": rows[::1000] for index, rows in enumerate(queries)}
    arrays["occupied"] = extractor.occupancy(torch.from_numpy(golden["x"]))[0, 0].nonzero()
    for name, array in arrays.items():
        np.testing.assert_allclose(array, golden[name], rtol=0, atol=2e-4, err_msg=name)


@pytest.mark.parametrize(
    ("name", "config"),
    [("P_1001", GOLDEN), ("P_1001_own_ref", changed(GOLDEN, references="own")), ("R_1001", GOLDEN_REFINED)],
)
def test_reference_rules_and_refinement_match_the_golden_arrays(golden, name, config):
    completed = seeded_model(config)(*inputs(golden, 1001))
    np.testing.assert_allclose(completed.flatten(0, 1), golden[name], rtol=0, atol=2e-4)


def test_the_published_size():
    assert PAPER.cells == (333, 333, 20)
    assert sum(parameter.numel() for parameter in seeded_model(PAPER).parameters()) == 11_752_344


def test_a_query_with_its_own_reference_does_not_depend_on_the_others():
    torch.manual_seed(0)
    model = seeded_model(CompletionConfig(s_max_m=2))
    points, seeds, noise = (
        torch.randn(500, 3) * torch.tensor([30, 30, 1]),
        torch.randint(500, (77,)),
        torch.randn(77, 3),
    )
    completed = model(points, seeds, noise)
    assert completed.shape == (77, 10, 3)
    torch.testing.assert_close(model(points, seeds[13:40], noise[13:40]), completed[13:40], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"voxel_m": 1}, "8 voxels or more"),
        ({"max_m": (-60, 50, 2.5)}, "8 voxels or more"),
        ({"voxel_m": 0.02}, "the limit is"),
        ({"heads": 3}, "multiple of heads"),
        ({"widths": (24, 32, 64, 64)}, "half of a width"),
        ({"queries": 2_000_000}, "over the limit"),
    ],
)
def test_settings_that_give_no_model_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        CompletionConfig(**settings)
