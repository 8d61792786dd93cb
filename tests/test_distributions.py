"""Wheels hold every file of their packages, also those behind symbolic links, and also when built from an sdist."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RUNTIME = ["runtime/edgekit_runtime"]
KIT = ["edgekit", "export/edgekit_export", "targets/edgekit_targets", *RUNTIME]
LITTER = shutil.ignore_patterns("__pycache__", "build", "*.egg-info", ".*")


def copy_as_empty_if_weights(source, destination):
    """Compressing them would take seconds."""
    Path(destination).write_bytes(b"" if source.endswith(".safetensors") else Path(source).read_bytes())


def built(kind, project, folder):
    script = f"import sys; from setuptools import build_meta; build_meta.build_{kind}(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", script, folder], cwd=project, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    [file] = folder.iterdir()
    return file


def files_of(package):
    return {
        str(Path(folder, name).relative_to(package.parent)): Path(folder, name).read_bytes()
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
    }


@pytest.mark.parametrize(("project", "packages"), [(".", KIT), ("runtime", RUNTIME)], ids=["kit", "runtime"])
def test_a_wheel_holds_every_file(project, packages, tmp_path):
    clone = tmp_path / "clone"
    for name in ("boards", "edgekit", "export", "runtime", "targets"):
        shutil.copytree(ROOT / name, clone / name, True, LITTER, copy_as_empty_if_weights)
    for name in ("MANIFEST.in", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, clone)
    expected = {name: data for package in packages for name, data in files_of(clone / package).items()}
    assert "edgekit_runtime/src/runner/main.c" in expected

    shutil.unpack_archive(built("sdist", clone / project, tmp_path / "sdist"), tmp_path / "unpacked")
    for source in (clone / project, *(tmp_path / "unpacked").iterdir()):
        with zipfile.ZipFile(built("wheel", source, tmp_path / f"wheel of {source.name}")) as wheel:
            held = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}
        assert held.keys() == expected.keys() and held == expected
