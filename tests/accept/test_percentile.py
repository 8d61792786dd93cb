import math

import pytest

from edgekit.accept.percentile import allowed_late, clearly_missed, estimate, frames_needed


@pytest.mark.parametrize(("percentile", "frames"), [(90, 64), (99, 662), (99.9, 6636)])
def test_the_published_minimum_counts(percentile, frames):
    assert frames_needed(percentile) == frames
    assert estimate(range(frames), percentile) == frames - 1
    assert estimate(range(frames - 1), percentile) is None


@pytest.mark.parametrize("frames", [64, 100, 333, 1000])
def test_against_the_plain_binomial_sum(frames):
    def chance_of_at_most(late):
        return sum(math.comb(frames, k) * 0.1**k * 0.9 ** (frames - k) for k in range(late + 1))

    t = allowed_late(frames, 90) + 1
    assert chance_of_at_most(t) <= 0.01 < chance_of_at_most(t + 1)
    assert estimate(range(frames), 90) == frames - t


def test_a_clear_miss_needs_more_than_bad_luck():
    assert [clearly_missed(late, 20, 99) for late in range(4)] == [False, False, False, True]
