"""A test that needs a program which this machine lacks is skipped with its name.

CI lists what it has installed in EDGEKIT_TEST_TOOLS, and a test that is skipped for one of those fails.
"""

import os
import re

import pytest

# CI installs these only on x86.
PACKAGES = {"qemu-aarch64": "qemu-user", "/usr/aarch64-linux-gnu": "libc6-arm64-cross"}


def _missing_program(failure):
    """The name that subprocess did not find on the path."""
    if failure and failure.errisinstance(FileNotFoundError) and failure.traceback[-1].name == "_execute_child":
        return None if os.sep in str(failure.value.filename) else failure.value.filename
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if program := _missing_program(call.excinfo):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], f"{program} is not installed")
    if report.skipped and isinstance(report.longrepr, tuple):
        reason, promised = report.longrepr[2], set(os.environ.get("EDGEKIT_TEST_TOOLS", "").split())
        for program, package in PACKAGES.items():
            reason = reason.replace(f"{program} is not installed", f"needs {package}")
        if promised and ("is not installed" in reason or promised & set(re.findall(r"[\w+-]+", reason))):
            report.outcome, report.longrepr = "failed", f"{reason}, but EDGEKIT_TEST_TOOLS allows no such skip"
    return report
