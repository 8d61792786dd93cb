import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from edgekit.accept.clouds import MAX_JSD, chamfer_m, jsd_3d, jsd_bev, scored_part


def plain_jsd(p, q):
    p, q = p.ravel() / p.sum(), q.ravel() / q.sum()
    halves = [np.sum(x[x > 0] * np.log(x[x > 0] / ((p + q) / 2)[x > 0])) / 2 for x in (p, q)]
    return math.sqrt(sum(halves))


def test_the_scores_are_those_of_the_definitions():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(0, [spread, 2, 1], (n, 3)).astype(np.float32) for n, spread in ((3001, 25), (2000, 5)))
    a[0] = 50, -50, 50
    gaps = cdist(a, b)
    assert chamfer_m(a, b) == pytest.approx((gaps.min(0).mean() + gaps.min(1).mean()) / 2)
    p, q = (np.histogramdd(cloud, 200, [(-50, 50)] * 3)[0] for cloud in (a, b))
    assert jsd_3d(a, b) == pytest.approx(plain_jsd(p, q))
    assert jsd_bev(a, b) == pytest.approx(plain_jsd(p.clip(max=1).sum(2), q.clip(max=1).sum(2)))


def test_equal_apart_and_empty_clouds():
    a = np.random.default_rng(0).uniform(0, 9, (500, 3))
    assert chamfer_m(a, a) == jsd_3d(a, a.repeat(3, 0)) == jsd_bev(a, a) == 0
    assert jsd_3d(a, a + 20) == pytest.approx(MAX_JSD) == jsd_bev(a, a[:0])
    assert chamfer_m(a, a[:0]) == chamfer_m(a[:0], a) == math.inf


def test_only_near_points_at_street_height_are_scored():
    points = np.float32([[49, 0, 2.5, 1], [40, 40, 0, 1], [5, 0, -3.6, 1], [np.nan, 0, 0, 1], [3e38, 0, 0, 1]])
    assert scored_part(points).tolist() == [[49, 0, 2.5]]
