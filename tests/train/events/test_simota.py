import numpy as np
import pytest
import torch

from edgekit.train.events.boxes import overlaps
from edgekit.train.events.clips import IGNORED
from edgekit.train.events.simota import simota_loss


@pytest.mark.parametrize("name", ["S_window", "S_stream", "L_window", "L_stream"])
def test_simota_gives_the_golden_loss(shared, name):
    golden = np.load(shared / f"golden/ssla/{name}.npz")
    raw, (centres, sides, classes) = torch.tensor(golden["head_raw"]), torch.tensor(golden["labels"]).split(2, dim=1)
    terms = simota_loss(raw[None], 38, [torch.cat([centres - sides / 2, centres + sides / 2], 1)], [classes[:, 0]])
    np.testing.assert_allclose([terms.sum(), *terms], golden["loss"], rtol=1e-5)


def test_simota_without_boxes_is_objectness_on_the_cells_that_are_not_ignored():
    raw, ignored = torch.zeros(2, 20, 7), torch.tensor([[0.0, 0, 16, 24]])
    terms = simota_loss(raw, 5, [torch.zeros(0, 4), ignored], [torch.zeros(0), torch.tensor([IGNORED])])
    assert terms.tolist() == pytest.approx([0, (40 - 6) * np.log(2), 0])


def test_overlaps_by_hand():
    others = torch.tensor([[0.0, 0, 2, 2], [1, 1, 3, 3], [4, 0, 6, 2]])
    iou, giou = overlaps(others[0], others)
    assert iou.tolist() == pytest.approx([1, 1 / 7, 0])
    assert giou.tolist() == pytest.approx([1, 1 / 7 - 2 / 9, -1 / 3])
