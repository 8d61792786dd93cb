import math

import numpy as np
import pytest
import torch

from edgekit.config import load_pipeline
from edgekit.train.loss import box_loss
from edgekit.train.samples import AGE, IGNORED, VELOCITY, YAW, Crop, Sample, count_points
from edgekit.train.targets import make_targets
from edgekit_runtime.stages import Candidates

CONFIG = load_pipeline("lidar").detector
CAR = (10.3, 5.1, 0.8, 4.2, 1.8, 1.6, 0.7, 3 * math.cos(0.7), 3 * math.sin(0.7), 0, 1)


def points_in(row, count=200):
    local = np.random.default_rng(0).uniform(-0.35, 0.35, (count, 3)) * row[3:6]
    cos, sin = math.cos(row[6]), math.sin(row[6])
    cloud = np.zeros((count, 6), np.float32)
    cloud[:, :3] = local @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]] + row[:3]
    cloud[::2, AGE] = 0.1
    return cloud


def test_augmentation_moves_points_boxes_velocities_and_the_labelled_region_together():
    sample = Sample(points_in(CAR), np.array([CAR]), CONFIG, lambda xyz: np.hypot(*(xyz[:, :2] - CAR[:2]).T) < 3)
    rng, single_scans = np.random.default_rng(0), 0
    for _ in range(30):
        crop = sample.crop(rng, 19.2)
        (car,) = crop.objects
        assert count_points(crop.cloud, crop.objects)[0, 0] == len(crop.cloud) > 20
        assert crop.covers(np.array([car[:3], car[:3] + 5])).tolist() == [True, False]
        speed = 3 * car[3] / CAR[3] * crop.cloud[:, AGE].any()
        single_scans += speed == 0
        assert car[VELOCITY] == pytest.approx((speed * math.cos(car[YAW]), speed * math.sin(car[YAW])))
    assert 0 < single_scans < 30


def test_a_head_without_loss_decodes_to_the_labelled_box():
    head = CONFIG.head_settings()[0] | {"rows": 24, "columns": 24, "min_m": [2.0, -3.0]}
    targets = make_targets(Crop(points_in(CAR), np.array([CAR]), np.array([2.0, -3.0]), 0.0, None), 3, 24, 0.8)
    rest = (CAR[2], *np.log(CAR[3:6]), math.sin(0.7), math.cos(0.7), *CAR[7:9], math.sin(1.4), math.cos(1.4))
    rows = np.c_[targets.offsets, np.tile(rest, (len(targets.cells), 1))]
    assert box_loss(*map(torch.tensor, (rows, targets.offsets, targets.objects, targets.weights))) < 1e-9

    dense = np.zeros((24 * 24, 12))
    dense[targets.cells] = rows
    candidates = Candidates(targets.heat * 20 - 10, head)
    (box,) = candidates.decode(dense[candidates.cells], np.eye(4), CONFIG.classes)
    assert box.label == "car"
    assert (*box.center, *box.size, box.yaw, *box.velocity) == pytest.approx(CAR[:9], abs=1e-4)


def test_unlabelled_ground_and_ignored_objects_are_not_background():
    other = (*CAR[:9], IGNORED, 0)
    crop = Crop(points_in(CAR), np.array([other]), np.zeros(2), 0.0, lambda xyz: xyz[:, 1] < 12)
    targets = make_targets(crop, 3, 24, 0.8)
    assert not targets.heat.any() and not len(targets.cells)
    assert not targets.heat_weight[:, 15:].any() and not targets.heat_weight[:, 6, 12].any()
    assert targets.heat_weight[:, :15, :5].all()


def test_an_unknown_velocity_gives_no_gradient():
    boxes = torch.ones(1, 12, requires_grad=True)
    box_loss(boxes, torch.zeros(1, 2), torch.tensor([(*CAR[:7], math.nan, math.nan, 0, 1)]), torch.ones(1)).backward()
    assert boxes.grad[0].ne(0).tolist() == [True] * 8 + [False] * 2 + [True] * 2
