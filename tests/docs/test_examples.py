"""Follows each page as a reader would: its blocks run in order, in one folder."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import tomllib
from itertools import groupby
from pathlib import Path

import pytest
import typer

from edgekit import EdgekitError, load_sensor
from edgekit.cli import build_app, main
from edgekit.compile.fit import board_with_settings
from edgekit.compile.tuning import read_entries
from edgekit.config import load_pipeline
from edgekit_runtime.cameras import load_camera
from edgekit_targets.board import load_board
from tests.docs.pages import PAGES, ROOT, Block, blocks, page_id
from tests.emulation import ON_ARM

# Of an option that is given twice, the last counts.
SHORTER = {"train": ["--steps", "1"], "accept": ["--frames", "3"]}
SESSION_BUNDLES = {"lidar": "lidar", "events": "event", "completion": "completion", "full": "full"}
# A busy machine misses budgets, and four scans make a poor map.
MAY_FAIL = re.compile("latency|shed|degraded|chamfer|jsd")
# CI is itself `make lint` and `make test`, and tests/cli/test_demo.py runs the demo.
CI_ITSELF = re.compile(r"make (lint|test|demo)\b")
# A word of a command, and what it needs of the system.
TOOLS = {name: name for name in ("cc", "cmake", "pkg-config", "musl-gcc", "/usr/aarch64-linux-gnu")}
TOOLS["qemu"] = "qemu-aarch64"


def commands(text):
    lines = (re.sub(r"^(\w+=\w+ )+(?=edgekit )", "", line.strip()) for line in text.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def is_edgekit(line):
    return line.startswith("edgekit ") and not re.search("[|&;<>$]", line.partition(" #")[0])


def parse(line):
    """With the real command line, which also loads the pipeline and the board. Gives the command and its options."""
    _, name, *arguments = shlex.split(line, comments=True)
    root = typer.main.get_command(build_app([name]))
    options = root.get_command(root.make_context("edgekit", [name]), name).make_context(name, arguments).params
    if (source := options.get("source")) and not source.endswith(".onnx"):
        load_pipeline(source, board_with_settings(options.get("board", "host"), options["settings"] or ())[1])
    return name, options


def skip_without_tools(script):
    for word, program in TOOLS.items():
        if re.search(rf"(?<![\w-]){word}\b", script) and not (shutil.which(program) or Path(program).is_dir()):
            pytest.skip(f"{program} is not installed")


def check_without_running(line):
    if is_edgekit(line):
        parse(line)
    elif target := re.search(r"\bmake (\w+)", line):
        assert re.search(rf"^{target[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    else:
        subprocess.run(["bash", "-n", "-c", line], check=True)


class Reader:
    """A method for each language."""

    def __init__(self, request):
        self.request, self.names = request, {}

    def follow(self, block):
        if block.file:
            Path(block.file).write_text(block.text)
        try:
            getattr(self, block.language)(block)
        except Exception as error:
            error.add_note(f"in the block at {block.place}")
            raise

    def text(self, block):
        assert not re.search(r"^edgekit \w", block.text, re.MULTILINE), "a command belongs in a shell block"

    def cmake(self, block):
        assert block.file, "name the file, and build it in a shell block"

    def json(self, block):
        json.loads(block.text)

    def toml(self, block):
        (path := Path("block.toml")).write_text(block.text)
        if "format" in (table := tomllib.loads(block.text)):
            assert read_entries(path, load_board(table["board"]["name"]))
            return
        refusals = []
        for load in (load_pipeline, load_board, load_sensor, load_camera):
            try:
                load(str(path))
                return
            except EdgekitError as error:
                refusals.append(str(error))
        raise AssertionError(refusals)

    def python(self, block):
        compile(block.text, block.place, "exec")
        exec(compile(block.parts()[0], block.place, "exec"), self.names)

    def c(self, block):
        headers = [] if block.file else ["stdio.h", "stdlib.h", "edgekit.h", "edgekit_sensors.h"]
        source = "".join(f"#include <{header}>\n" for header in headers) + block.text
        command = "cc -std=c11 -Wall -Werror -I. -Ibundle -c -o block.o -x c -"
        subprocess.run(command.split(), input=source, text=True, check=True)

    def sh(self, block):
        runs, parsed = map(commands, block.parts())
        # An Arm machine has no emulator installed.
        runs = [line for line in runs if not (ON_ARM and "qemu" in line)]
        skip_without_tools(" ".join(runs))
        assert not [line for line in runs if re.search(r"ssh://|pip install", line.partition(" #")[0])], "mark it"
        for ours, lines in groupby([line for line in runs if not CI_ITSELF.match(line)], is_edgekit):
            if ours:
                for line in lines:
                    self.edgekit(line)
            else:
                subprocess.run(["bash", "-euo", "pipefail", "-c", "\n".join(lines)], check=True)
        for line in [*filter(CI_ITSELF.match, runs), *parsed]:
            check_without_running(line)

    def edgekit(self, line):
        """In this process, which has imported PyTorch and TVM already."""
        name, options = parse(line)
        arguments = shlex.split(line, comments=True)[1:]
        if plain := re.fullmatch(r"compile (\w+)( --board host)? -o (\S+)", " ".join(arguments)):
            with contextlib.suppress(KeyError):  # the session has made just this call
                bundle = self.request.getfixturevalue(f"{SESSION_BUNDLES[plain[1]]}_bundle")
                shutil.rmtree(plain[3], ignore_errors=True)
                shutil.copytree(bundle, plain[3], symlinks=True)
                return
        if name == "simulate":
            arguments += ["--seconds", "0.3"] if options["kind"] == "events" else ["--frames", "4"]
        if name == "accept" and options["lidar"]:
            arguments += ["--compare", "1"]
        with pytest.raises(SystemExit) as stop:
            main([*arguments, *SHORTER.get(name, ())])
        if name == "accept" and stop.value.code in (1, 3):
            gates = json.loads(Path(options["output"], "report.json").read_text())["gates"]
            assert not [gate for gate in gates if gate["verdict"] == "fail" and not MAY_FAIL.search(gate["name"])]
        else:
            assert stop.value.code == 0, line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=page_id)
def test_the_examples_work(page, readers_folder, request):
    reader = Reader(request)
    for block in blocks(page):
        reader.follow(block)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "edgekit inspect no-such-drive"),
        ("sh", "true\nfalse\ntrue"),
        ("sh", "# not run in CI: slow\nedgekit compile lidar -o bundle --no-such-option"),
        ("sh", "# not run in CI: slow\nedgekit train lidar -o w --set window.no_such_key=1"),
        ("python", "import edgekit\nedgekit.no_such_name"),
        ("c", "void f(void) { edgekit_no_such_call(); }"),
        ("toml", 'base = "lidar"\nno_such_key = 1'),
        ("no_such_language", ""),
    ],
)
def test_a_wrong_example_is_caught(language, text, readers_folder, request):
    with pytest.raises(Exception, match="in the block at here"):
        Reader(request).follow(Block("here", language, text))
