"""Compiles and links C for a board, with Zig."""

from collections.abc import Sequence
from pathlib import Path

from edgekit_runtime.zig import C_FLAGS, INCLUDES, SOURCES, build_digest, cached, compile_core, link, zig

from .board import Board
from .features import LEVELS, level_of, llvm_extensions

LIBRARIES = ("-lm", "-pthread")


def _target(board: Board) -> tuple[str, ...]:
    return "-target", f"{board.arch}-linux-gnu.{board.glibc}"


def _core_id(board: Board) -> str:
    """Equal for the bundles that can share a core and kernels in one program."""
    instructions = level_of(board.arch, board.features), *llvm_extensions(board.arch, board.features)
    return f"-DEDGEKIT_CORE_ID=0x{build_digest([board.arch, board.cpu, *instructions])[:8]}u"


def compile_c(board: Board, source: Path, output: Path) -> Path:
    """For the baseline instruction set. Files that the source embeds are looked for beside it."""
    flags = (*C_FLAGS, *INCLUDES, *_target(board), _core_id(board), "-fvisibility=hidden")
    zig("cc", *flags, "-c", source, "-o", output, folder=source.parent)
    return output


def core_objects(board: Board) -> list[Path]:
    """The instructions come from the board's features alone. Its cpu only orders them."""
    cpu = "+".join(
        [level_of(board.arch, board.features).replace("-", "_"), *llvm_extensions(board.arch, board.features)]
    )
    # Zig reads -mtune as -mcpu, so this goes past it.
    tuning = () if board.cpu in LEVELS[board.arch] else ("-Xclang", "-tune-cpu", "-Xclang", board.cpu)
    flags = (*_target(board), *tuning, _core_id(board), "-fvisibility=hidden")

    def build(folder: Path) -> None:
        compile_core(folder, flags, cpu)

    return sorted(cached("core", [*flags, cpu], build).glob("*.o"))


def link_shared(board: Board, objects: Sequence[Path], exports: Path, output: Path) -> None:
    options = f"-Wl,-soname,{output.name}", f"-Wl,--version-script,{exports.name}", "-Wl,-z,noexecstack"
    link(*_target(board), "-shared", "-s", *options, *objects, *LIBRARIES, "-o", output, folder=exports.parent)


def archive(objects: Sequence[Path], output: Path) -> None:
    zig("ar", "rcs", output, *objects)


def runner_objects(board: Board) -> list[Path]:
    def build(folder: Path) -> None:
        for source in (SOURCES / "runner").glob("*.c"):
            compile_c(board, source, folder / f"{source.stem}.o")

    return sorted(cached("runner", _target(board), build).glob("*.o"))


def link_runner(board: Board, library: Path, output: Path) -> None:
    """The edgekit-run program, which finds the library beside itself."""
    options, objects = ("-s", "-Wl,-rpath,$ORIGIN"), runner_objects(board)
    link(*_target(board), *options, *objects, library.name, *LIBRARIES, "-o", output, folder=library.parent)
