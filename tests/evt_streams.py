"""Seeded events, and plain encoders that turn them into EVT2 and EVT3 words."""

import itertools

import numpy as np

from edgekit import EVENT_DTYPE

ROW, EVENT, BASE, VECTOR_12, VECTOR_8, TIME_LOW, TIME_HIGH, TRIGGER = (code << 12 for code in (0, 2, 3, 4, 5, 6, 8, 10))


def some_events(count, start_us=0, duration_us=200_000, size=(304, 240), seed=0):
    rng = np.random.default_rng(seed)
    events = np.empty(count, EVENT_DTYPE)
    events["t"] = np.sort(rng.integers(start_us, start_us + duration_us, count))
    events["x"], events["y"], events["p"] = rng.integers(0, (*size, 2), (count, 3)).T
    return events


def with_edges(events, seed=0):
    """Every third event becomes up to 70 along its row, as a moving edge gives."""
    rng, rows = np.random.default_rng(seed), []
    for t, x, y, p in events.tolist():
        fired = np.flatnonzero(rng.random(70) < rng.random() ** 3) if rng.random() < 1 / 3 else [0]
        rows += [(t, x + offset, y, p) for offset in fired]
    return np.array(rows, EVENT_DTYPE)


def evt3_words(events, seed=0):
    """Every high time is sent, as by a sensor. Vectors come in the sensor's pattern and in others."""
    rng, words, high, low, row = np.random.default_rng(seed), [], int(events["t"][0]) // 4096 - 1, None, None
    for (t, y, p), group in itertools.groupby(events.tolist(), lambda event: (event[0], event[2], event[3])):
        while high < t // 4096:
            high, low = high + 1, None
            words.append(TIME_HIGH | high % 4096)
        if rng.random() < 0.1:
            words += [TIME_HIGH | high % 4096, TRIGGER | 1, 0xE014, 0xF123, 0x7001][: rng.integers(6)]
            low = None
        words += [TIME_LOW | t % 4096] * (low != t % 4096) + [ROW | y] * (row != y)
        low, row, columns = t % 4096, y, [event[1] for event in group]
        if len(columns) == 1 or columns != sorted(set(columns)):
            words += [EVENT | p << 11 | x for x in columns]
            continue
        words.append(BASE | p << 11 | columns[0])
        bits = sum(1 << x - columns[0] for x in columns)
        while bits:
            for width in (12, 12, 8) if rng.random() < 0.7 else (int(rng.choice([8, 12])),):
                words.append((VECTOR_12 if width == 12 else VECTOR_8) | bits % 2**width)
                bits >>= width
    return np.array(words, "<u2")


def evt2_words(events):
    words, high = [], None
    for t, x, y, p in events.tolist():
        if high != t >> 6:
            high = t >> 6
            words += [8 << 28 | high % 2**28, 10 << 28 | 1, 14 << 28, 15 << 28][: 1 + high % 4]
        words.append(p << 28 | t % 64 << 22 | x << 11 | y)
    return np.array(words, "<u4")
