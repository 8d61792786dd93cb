"""A real drive that keeps the sweep window full."""

import itertools

import edgekit
from edgekit_runtime.stages import Window

SENSOR = edgekit.load_sensor("hdl64e")


def there_and_back(scans):
    """An endless drive over the scans, with no seam, so that the window stays full."""
    for frame, scan in enumerate(itertools.cycle([*scans, *scans[-2:0:-1]])):
        yield scan.points, scan.pose, frame * 100_000


def full_window(bundle, scans, threads, **settings):
    pipeline, drive = edgekit.load(bundle, threads=threads, **settings), there_and_back(scans)
    for _ in range(11):
        pipeline.push_scan(*next(drive))
    return pipeline, lambda: pipeline.push_scan(*next(drive))


def last_cloud(config, scans):
    window = Window(SENSOR, config.window_settings())
    return [window.push(scan.points, scan.pose, scan.t_us) for scan in scans][-1]
