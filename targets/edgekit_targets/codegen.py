"""From TVM functions to object files, with the plain C calling convention and no TVM runtime."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from .board import Board


def write_objects(board: Board, functions: Mapping[str, Any], folder: Path) -> list[Path]:
    """Compiles the functions under their symbols, on all cores."""
    options = {"kind": "llvm", "mtriple": f"{board.arch}-linux-gnu", "mcpu": board.cpu, "opt-level": 3}
    target = tvm.target.Target(options)
    lower = tvm.transform.Sequential([tirx.transform.VectorizeLoop(), tirx.transform.LowerIntrin()])

    def write(symbol: str) -> Path:
        function = functions[symbol].with_attr({"global_symbol": symbol, "tirx.noalias": True, "target": target})
        module = tvm.get_global_func("target.build.llvm")(lower(tvm.IRModule({symbol: function})), target)
        path = folder / f"{symbol}.o"
        module.write_to_file(str(path))
        return path

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(write, functions))
