"""The machine and the software that a report was made with."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

_PACKAGES = {"edgekit": "edgekit-perception", "onnxruntime": "onnxruntime", "numpy": "numpy"}


def describe_machine() -> dict[str, Any]:
    # Arm boards give only the board's name, as "Model".
    model = re.search(r"^(?:model name|Model)\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "governor": governor.read_text().strip() if governor.is_file() else None,
        "system": platform.platform(),
    }


def describe_versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(package) for name, package in _PACKAGES.items()}
    return versions | {"python": platform.python_version()}
