"""From TVM functions to object files, with the plain C calling convention and no TVM runtime."""

import functools
import os
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx
from tvm.target import codegen

from edgekit_runtime.errors import EdgekitError, unknown_name

from .board import Board
from .features import LEVELS, LLVM_NAMES, level_of, llvm_extensions
from .kept import KEPT, made_once


@functools.cache
def llvm_target(board: Board) -> Any:
    """Scheduled for the board's cpu, but without any instruction that its features leave out."""
    level = level_of(board.arch, board.features)
    wanted = [f"+{name}" for name in llvm_extensions(board.arch, board.features)]

    def target(cpu: str, attributes: list[str]) -> Any:
        options = {"kind": "llvm", "mtriple": f"{board.arch}-linux-gnu", "mcpu": cpu, "opt-level": 3}
        return tvm.target.Target(options | ({"mattr": attributes} if attributes else {}))

    generic = target(level, wanted)
    if board.cpu in LEVELS[board.arch]:
        return generic
    known = [str(name) for name in codegen.llvm_get_cpu_archlist(generic)]
    if board.cpu not in known:
        raise EdgekitError(f"board {board.name}: {unknown_name(f'{board.arch} cpu', board.cpu, known, most=3)}")
    allowed, offered = map(codegen.llvm_get_cpu_features, (generic, target(board.cpu, [])))
    if lacking := [name for name in board.features if LLVM_NAMES.get(name, name) in allowed - offered]:
        raise EdgekitError(f"board {board.name}: its features include {lacking[0]}, which a {board.cpu} does not have")
    return target(board.cpu, [*(f"-{name}" for name in sorted(offered - allowed)), *wanted])


def _with_own_builtins(data: bytes) -> bytes:
    """TVM defines these in each object, where they would replace a program's. A name of equal length moves nothing."""
    return data.replace(b"__extendhfsf2\0", b"edgekit__hfsf\0").replace(b"__truncsfhf2\0", b"edgekit__sfh\0")


def build_module(board: Board, symbol: str, function: Any) -> Any:
    target = llvm_target(board)
    lower = tvm.transform.Sequential([tirx.transform.VectorizeLoop(), tirx.transform.LowerIntrin()])
    function = function.with_attr({"global_symbol": symbol, "tirx.noalias": True, "target": target})
    return tvm.get_global_func("target.build.llvm")(lower(tvm.IRModule({symbol: function})), target)


def write_objects(board: Board, functions: Mapping[str, Any], folder: Path) -> list[Path]:
    """Compiles the functions under their symbols, on all cores."""
    kept = KEPT.get() or folder

    def machine_code(symbol: str) -> bytes:
        with os.fdopen(os.memfd_create(symbol), "rb") as memory:  # LLVM ends the process if it finds the disk full
            build_module(board, symbol, functions[symbol]).write_to_file(f"/proc/self/fd/{memory.fileno()}", "o")
            return _with_own_builtins(memory.read())

    def write(symbol: str) -> Path:
        key = f"{llvm_target(board)} {symbol}"  # a symbol is its function's hash
        return shutil.copyfile(made_once(kept, key.encode(), lambda: machine_code(symbol)), folder / f"{symbol}.o")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(write, functions))
