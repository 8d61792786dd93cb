"""What this machine's processor can do."""

from __future__ import annotations

import re
from pathlib import Path


def host_cpu_features() -> frozenset[str]:
    found = re.search(r"^(?:flags|Features)\s*:(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return frozenset(found.group(1).split() if found else ())
