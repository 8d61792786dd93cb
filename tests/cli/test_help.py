import re
import shlex
import subprocess
import sys

import pytest
import typer

from edgekit.cli import COMMANDS, build_app


@pytest.mark.parametrize("name", COMMANDS)
def test_help_opens_with_examples_that_parse(command, name):
    code, printed, _ = command(name, "--help")
    assert code == 0 and printed.split("\n\n")[2].strip().startswith("Examples:")
    parser = typer.main.get_command(build_app([name])).commands[name]
    examples = re.findall(rf"^ +edgekit {name}\b(.*)", printed, re.MULTILINE)
    assert examples and all(parser.make_context(name, shlex.split(example)) for example in examples)


@pytest.mark.parametrize(("argument", "imported"), [("--help", []), ("boards", ["pydantic"])])
def test_light_commands_import_nothing_heavy(argument, imported):
    heavy = "numpy", "pydantic", "rich"
    report = f"import atexit, sys; atexit.register(lambda: print([name for name in {heavy} if name in sys.modules]))"
    script = f"{report}; from edgekit.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, argument], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == str(imported)


def test_a_misspelt_command_gets_a_hint(command):
    code, _, error = command("compil", "lidar")
    assert code == 2 and "'compile'" in error
