"""edgekit boards"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgekit_runtime import EdgekitError

if TYPE_CHECKING:
    from edgekit_targets.board import Board

VECTORS = {"generic": "NEON", "x86-64": "SSE2", "x86-64-v2": "SSE4.2", "x86-64-v3": "AVX2", "x86-64-v4": "AVX-512"}
EXTENSIONS = {"dotprod": "dot", "fullfp16": "fp16", "avxvnni": "VNNI", "avx512vnni": "VNNI"}


def boards(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Print this profile as a board file.")] = None,
    probe: Annotated[bool, typer.Option("--probe", help="Print the board file of this machine.")] = False,
    on: Annotated[
        str | None, typer.Option("--on", metavar="WHERE", help="Probe another machine: ssh://user@board.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.toml", help="Write the board file here.")
    ] = None,
) -> None:
    """List the boards that compile knows, or write the profile of your own.

    \b
    Examples:
      edgekit boards
      edgekit boards raspberry-pi-5
      edgekit boards --on ssh://me@robot -o robot.toml
    """
    from edgekit_runtime.atomic import replace_file
    from edgekit_targets.board import load_board

    if name is not None and (probe or on):
        raise EdgekitError("give a board's name or probe one, not both")
    if output and (output.suffix.lower() != ".toml" or not (name or probe or on)):
        raise EdgekitError("-o needs a file name that ends in .toml, and NAME, --probe or --on")
    if name is None and not (probe or on):
        _print_table()
        return
    text = _probe(on or "local") if name is None else load_board(name).as_toml()
    if output is None:
        print(text, end="")
        return
    with replace_file(output) as temporary:
        temporary.write_text(text, encoding="utf-8")
    print(f"{output}: written; compile for it with --board {output}")


def _probe(where: str) -> str:
    from edgekit.replay.places import open_place
    from edgekit_targets.probe import probe_board

    with open_place(where) as place:
        if place.emulated:
            raise EdgekitError(f"--on {where}: an emulator is no board to probe")
        return probe_board(place.shell)


def _print_table() -> None:
    from edgekit_targets.board import CPU_ONLY, host_board, known_boards

    host = host_board()
    rows = [("NAME", "CPU", "VECTORS", "CORES", "MEMORY", "GPU", "")]
    rows += [(*_facts(board), "(host)" * (board.name == host.name)) for board in known_boards().values()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"\nhost is {host.name} with what this machine has: {_vectors(host)}.")
    print(f"A Jetson's name with {CPU_ONLY} leaves its GPU out. For your own board: edgekit boards --probe --help")


def _vectors(board: "Board") -> str:
    from edgekit_targets.features import level_of, llvm_extensions

    extensions = [EXTENSIONS[name] for name in llvm_extensions(board.arch, board.features) if name in EXTENSIONS]
    return ", ".join(dict.fromkeys([VECTORS[level_of(board.arch, board.features)], *extensions]))


def _facts(board: "Board") -> tuple[str, str, str, str, str, str]:
    cores = f"{board.cores} x {board.clock_mhz / 1000:.1f} GHz" if board.clock_mhz else "any"
    memory = f"{board.memory_mib / 1024:g} GiB" if board.memory_mib else "any"
    gpu = f"{board.gpu.arch}, CUDA {board.gpu.cuda}" if board.gpu else ""
    return board.name, board.cpu, _vectors(board), cores, memory, gpu
