"""Board profiles. They are data: a new board is a TOML file."""

import json
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from edgekit_runtime.errors import EdgekitError, unknown_name
from edgekit_runtime.processor import host_cpu_features
from edgekit_runtime.profiles import read_toml

from .features import completed, has_separate_adders, usable, widest_vectors

PROFILES = Path(__file__).parent / "boards"
CPU_ONLY = "-cpu"  # after a Jetson's name
MAX_CORES = 64  # of a pipeline


class Gpu(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    arch: str = Field(pattern=r"^sm_\d{2,3}$")
    cuda: str = Field(pattern=r"^\d+\.\d+$")  # the driver's; on a Jetson, the JetPack's
    multiprocessors: int = Field(ge=1)
    shares_memory: bool = False  # with the CPU, as on a Jetson
    clock_mhz: int | None = Field(None, ge=1)  # the highest


class Board(BaseModel):
    """A generic profile leaves out the cores, the clock and the memory."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    name: str
    description: str = ""
    arch: Literal["x86_64", "aarch64"]
    cpu: str = Field(pattern=r"^[a-z][a-z0-9-]*$")  # LLVM's name. It orders instructions, and `features` allow them
    features: tuple[str, ...]  # Linux's names, with all that they imply; checked when a bundle loads
    vector_lanes: Literal[4, 8, 16]  # of float32
    vector_registers: Literal[16, 32]
    l1_kib: int = Field(ge=8)
    l2_kib: int = Field(ge=64)  # one core's share
    l3_kib: int = Field(0, ge=0)
    cores: int | None = Field(None, ge=1, le=MAX_CORES)  # the fast ones; also the default number of threads
    fast_cpus: tuple[Annotated[int, Field(ge=0, lt=MAX_CORES)], ...] = ()  # their numbers, if there are slow ones too
    clock_mhz: int | None = Field(None, ge=1)  # the highest
    fma_per_cycle: int = Field(2, ge=1, le=8)  # multiply-adds of whole vectors
    separate_adders: bool = False  # as many vector additions can run beside those
    memory_mib: int | None = Field(None, ge=1)
    glibc: str = Field("2.27", pattern=r"^2\.(1[7-9]|[2-9]\d)$")  # the oldest that a bundle must run on
    gpu: Gpu | None = None

    @field_validator("features")
    @classmethod
    def _with_implied(cls, features: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        return completed(info.data["arch"], info.data.get("cpu", ""), features) if "arch" in info.data else features

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        for key, most in zip(
            ("vector_lanes", "vector_registers"), widest_vectors(self.arch, self.features), strict=True
        ):
            if getattr(self, key) > most:
                raise ValueError(f"{key} is {getattr(self, key)}, but these features give only {most}")
        if self.fast_cpus and len(set(self.fast_cpus)) < (self.cores or 0):
            raise ValueError(f"cores is {self.cores}, but fast_cpus lists only {len(set(self.fast_cpus))}")
        return self

    @property
    def is_generic(self) -> bool:
        """It stands for an instruction set, and not for one product."""
        return self.cores is None and self.gpu is None

    def runs_here(self) -> bool:
        """False for a board with a GPU, as only loading a bundle tells whether this machine's will do."""
        return not self.gpu and self.arch == platform.machine() and host_cpu_features() >= set(self.features)

    def as_toml(self) -> str:
        """A file that loads as this board, under the file's name."""

        def lines(table: Mapping[str, Any]) -> str:
            return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items())

        own = self.model_dump(exclude={"name", "gpu"}, exclude_none=True)
        return lines(own) + (f"\n[gpu]\n{lines(self.gpu.model_dump(exclude_none=True))}" if self.gpu else "")


def describe(error: ValidationError) -> str:
    """Each fault with its key, unknown keys first: a misspelt key also shows up as a missing one."""
    faults = []
    for fault in sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden"):
        key, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
        unknown = fault["type"] == "extra_forbidden"
        faults.append(f"unknown key '{key}'" if unknown else f"{key}: {message}" if key else message)
    return "; ".join(faults)


def known_boards() -> dict[str, Board]:
    return {name: _read(path) for name, path in _profiles().items()}


def host_board() -> Board:
    """The widest generic profile that this machine runs, with the machine's optional features and its memory."""
    fitting = [board for board in known_boards().values() if board.is_generic and board.runs_here()]
    if not fitting:
        raise EdgekitError(f"no board profile fits this {platform.machine()} machine")
    board = max(fitting, key=lambda board: board.vector_lanes)
    features = (*board.features, *usable(board.arch, host_cpu_features()))
    memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    own = {"features": features, "memory_mib": memory_mib, "separate_adders": has_separate_adders(host_cpu_features())}
    return changed(board, own, "host")


def load_board(name: str) -> Board:
    """`host`, a profile's name, or a TOML file."""
    if Path(name).suffix.lower() == ".toml":
        return _read(Path(name))
    return host_board() if name == "host" else _named(name)


def changed(board: Board | None, changes: Mapping[str, Any], source: object) -> Board:
    """A board with other values for some keys. `source` names them in an error."""
    table = board.model_dump() if board else {}
    gpu = changes.get("gpu", table.get("gpu"))
    try:
        merged_gpu = {**(table.get("gpu") or {}), **gpu} if isinstance(gpu, dict) else gpu or None
        return Board.model_validate({**table, **changes, "gpu": merged_gpu})
    except ValidationError as error:
        raise EdgekitError(f"{source}: {describe(error)}") from None


def _profiles() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PROFILES.glob("*.toml")) if not path.stem.endswith(".tuning")}


def _named(name: str) -> Board:
    paths = _profiles()
    if name in paths:
        return _read(paths[name])
    if path := paths.get(name.removesuffix(CPU_ONLY)):
        return changed(_read(path), {"name": name, "gpu": None}, name)
    raise EdgekitError(unknown_name("board", name, ["host", *paths], most=3))


def _read(path: Path) -> Board:
    table = read_toml(path)
    try:
        base = _named(str(table.pop("base"))) if "base" in table else None
    except EdgekitError as error:
        raise EdgekitError(f"{path}: base: {error}") from None
    return changed(base, {"name": path.stem, **table}, path)
