import pytest

from tests import system_tools

TESTS = """
import subprocess, pytest
def test_program(): subprocess.run(["no-such-compiler"])
def test_file(): subprocess.run(["./no-such-build"])
def test_package(): pytest.skip("needs qemu-user")
def test_emulator(): pytest.skip("qemu-aarch64 is not installed")
def test_hardware(): pytest.skip("this processor has no dot products")
"""


@pytest.mark.parametrize(("promised", "skipped"), [("", 4), ("gcc", 3), ("gcc qemu-user", 1)])
def test_a_missing_tool_skips_a_test_unless_it_was_promised(pytester, monkeypatch, promised, skipped):
    monkeypatch.setenv("EDGEKIT_TEST_TOOLS", promised)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_inprocess("-rs", plugins=[system_tools])
    result.assert_outcomes(skipped=skipped, failed=5 - skipped)
    assert "no-such-compiler is not installed" in result.stdout.str()
