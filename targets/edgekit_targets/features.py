"""Instruction sets, by Linux's names. Compilers may use exactly those that a bundle checks when it loads (cpu.c)."""

from collections.abc import Iterable, Set

from edgekit_runtime.errors import EdgekitError, unknown_name

_V2 = ("sse4_2", "popcnt", "sse4_1", "ssse3", "pni", "cx16", "lahf_lm")
_V3 = ("avx2", "fma", "bmi2", "f16c", "avx", "bmi1", "abm", "movbe", "xsave", *_V2)
_V4 = ("avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl", *_V3)
# LLVM's generic processors, narrowest first, with all that each may use.
LEVELS: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {"x86-64": (), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4},
    "aarch64": {"generic": ("asimd",)},
}
# What a board may have on top of its level: LLVM's name for it, and what LLVM then takes for granted.
OPTIONAL: dict[str, dict[str, tuple[str, tuple[str, ...]]]] = {
    "x86_64": {"avx_vnni": ("avxvnni", _V3), "avx512_vnni": ("avx512vnni", _V4)},
    "aarch64": {
        "atomics": ("lse", ()),
        "asimddp": ("dotprod", ()),
        "asimdhp": ("fullfp16", ("fphp",)),
        "fphp": ("fullfp16", ("asimdhp",)),
    },
}
LLVM_NAMES = {"sse4_2": "sse4.2"} | {name: entry[0] for table in OPTIONAL.values() for name, entry in table.items()}


def completed(arch: str, cpu: str, features: Iterable[str]) -> tuple[str, ...]:
    """The features, and after them all that they and a generic `cpu` imply."""
    levels, optional, found = LEVELS[arch], OPTIONAL[arch], list(features)
    for name in tuple(found):
        needs = optional[name][1] if name in optional else next((has for has in levels.values() if name in has), None)
        if needs is None:
            raise EdgekitError(unknown_name(f"{arch} feature", name, {*max(levels.values(), key=len), *optional}))
        found += needs
    return tuple(dict.fromkeys([*found, *levels.get(cpu, next(iter(levels.values())))]))


def level_of(arch: str, features: Iterable[str]) -> str:
    """The widest generic processor that has nothing but these features."""
    return [name for name, has in LEVELS[arch].items() if set(has) <= {"asimd", *features}][-1]


def usable(arch: str, flags: Set[str]) -> tuple[str, ...]:
    """Those of a processor's flags that a bundle can use."""
    extra = (name for name, (_, needs) in OPTIONAL[arch].items() if flags >= {name, *needs})
    return (*LEVELS[arch][level_of(arch, flags)], *extra)


def llvm_extensions(arch: str, features: Iterable[str]) -> list[str]:
    """LLVM's names for what goes beyond the level."""
    return sorted({OPTIONAL[arch][name][0] for name in features if name in OPTIONAL[arch]})


def widest_vectors(arch: str, features: Iterable[str]) -> tuple[int, int]:
    """The float32 lanes of a vector register, and the number of those."""
    return {"x86-64-v4": (16, 32), "x86-64-v3": (8, 16), "generic": (4, 32)}.get(level_of(arch, features), (4, 16))


def has_separate_adders(flags: Iterable[str]) -> bool:
    """By all of a processor's flags. Only AMD's have SSE4A, and of those only Zen 5 and later have VP2INTERSECT."""
    return {"sse4a", "avx512_vp2intersect"} <= set(flags)
