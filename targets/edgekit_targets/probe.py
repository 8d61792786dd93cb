"""A board's profile from what its system says. The board needs only a POSIX shell."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from edgekit_runtime import EdgekitError
from edgekit_runtime.placement import cpu_list

from .board import MAX_CORES, changed, known_boards
from .features import LEVELS, has_separate_adders, level_of, usable, widest_vectors

CPUS = "sys/devices/system/cpu"
# Prints SOURCE:LINE for each line. Paths are relative to the root folder.
SCRIPT = f"""
export LC_ALL=C
from() {{ name=$1; shift; {{ "$@" | tr '\\000' ' '; echo; }} 2>/dev/null | sed "s|^|$name:|"; }}
from arch uname -m
from bits getconf LONG_BIT
from libc getconf GNU_LIBC_VERSION
from libc ldd --version
from model cat proc/device-tree/model
from compatible cat proc/device-tree/compatible
from gpu nvidia-smi --query-gpu=compute_cap --format=csv,noheader
from driver nvidia-smi
grep -Hs . proc/cpuinfo proc/meminfo etc/nv_tegra_release
for cpu in {CPUS}/cpu[0-9]*; do
    grep -Hs . $cpu/cpu_capacity $cpu/cpufreq/cpuinfo_max_freq $cpu/topology/thread_siblings_list \\
        $cpu/cache/index*/level $cpu/cache/index*/type $cpu/cache/index*/size $cpu/cache/index*/shared_cpu_list
done
true
"""
# By implementer and part: LLVM's name, and multiply-adds of whole vectors in a cycle.
ARM_CORES = {
    (0x41, 0xD03): ("cortex-a53", 1),
    (0x41, 0xD05): ("cortex-a55", 1),
    (0x41, 0xD07): ("cortex-a57", 1),
    (0x41, 0xD08): ("cortex-a72", 1),
    (0x41, 0xD09): ("cortex-a73", 1),
    (0x41, 0xD0B): ("cortex-a76", 2),
    (0x41, 0xD0C): ("neoverse-n1", 2),
    (0x41, 0xD0D): ("cortex-a77", 2),
    (0x41, 0xD41): ("cortex-a78", 2),
    (0x41, 0xD42): ("cortex-a78ae", 2),
    (0x4E, 0x004): ("carmel", 2),
}
OTHER_ARM_CORE = ("generic", 4)  # as wide as any, so that times stay lower bounds
TEGRA_GPUS = {"tegra194": "sm_72", "tegra234": "sm_87", "tegra264": "sm_110"}
TEGRA_CUDA = {(35, 0): "11.4", (36, 0): "12.2", (36, 4): "12.6", (38, 0): "13.0"}  # from this Jetson Linux on
FAST_SHARE = 0.8  # of the fastest core's speed; the big cores of one chip differ by a few per cent
USUAL_CACHES_KIB = {"l1_kib": 32, "l2_kib": 512}

Facts = defaultdict[str, str]


def probe_board(shell: Callable[[str], str]) -> str:
    """The text of a board file. `shell` runs a script on the board and gives its output."""
    facts: Facts = defaultdict(str)
    for line in shell(f"cd /\n{SCRIPT}").splitlines():
        source, _, text = line.partition(":")
        facts[source] += f"{text}\n"
    notes: list[str] = []
    arch = _arch(facts)
    table = {"name": "probed", "arch": arch, "glibc": _glibc(facts), **_processor(facts, arch, notes)}
    if memory := re.search(r"MemTotal:\s*(\d+) kB", facts["proc/meminfo"]):
        table["memory_mib"] = int(memory[1]) >> 10
    board = changed(None, table | {"gpu": _gpu(facts, notes)}, "the probed board")
    return "".join(f"# {note}\n" for note in notes) + board.as_toml()


def _arch(facts: Facts) -> str:
    arch = facts["arch"].strip()
    if arch not in LEVELS or facts["bits"].strip() == "32":
        system = f"a 32-bit system on {arch}" if arch in LEVELS else f"'{arch}'"
        raise EdgekitError(f"the board runs {system}; bundles need a 64-bit Linux on {' or '.join(LEVELS)}")
    return arch


def _glibc(facts: Facts) -> str:
    found = re.search(r"(?:glibc|GNU libc).* (2\.\d+)", facts["libc"], re.IGNORECASE)
    if not found:
        raise EdgekitError("neither getconf nor ldd on the board names a glibc, which bundles need")
    return found[1]


def _processor(facts: Facts, arch: str, notes: list[str]) -> dict[str, Any]:
    infos = {}
    for block in re.split(r"^(?=processor\s*:)", facts["proc/cpuinfo"], flags=re.MULTILINE):
        info = dict(re.findall(r"^(.*?)[ \t]*:[ \t]*(.*)$", block, re.MULTILINE))
        if "processor" in info:
            infos[int(info["processor"])] = info
    if not infos:
        raise EdgekitError("the board's /proc/cpuinfo lists no processor")

    def number(cpu: int, file: str) -> int:
        return max(cpu_list(facts[f"{CPUS}/cpu{cpu}/{file}"]), default=0)

    clocks_khz = {cpu: number(cpu, "cpufreq/cpuinfo_max_freq") for cpu in infos}
    capacities = {cpu: number(cpu, "cpu_capacity") for cpu in infos}
    speeds = capacities if len(set(capacities.values())) > 1 else clocks_khz
    fast = [cpu for cpu in infos if speeds[cpu] >= FAST_SHARE * max(speeds.values())]
    siblings = {cpu: cpu_list(facts[f"{CPUS}/cpu{cpu}/topology/thread_siblings_list"]) or [cpu] for cpu in fast}
    flags = [set((info.get("flags") or info.get("Features", "")).split()) for info in infos.values()]
    features, info = usable(arch, set.intersection(*flags)), infos[fast[0]]
    part = int(info.get("CPU implementer", "0"), 16), int(info.get("CPU part", "0"), 16)
    cpu, fma_per_cycle = ARM_CORES.get(part, OTHER_ARM_CORE) if arch == "aarch64" else (level_of(arch, features), 2)
    lanes, registers = widest_vectors(arch, features)
    clock_mhz = round(max(clocks_khz[cpu] for cpu in fast) / 1000) or None
    if not clock_mhz:
        notes.append("The system states no highest clock. With clock_mhz, compiling also bounds the frame time.")
    description = facts["model"].strip() or info.get("model name", "")
    return {
        "description": "".join(filter(str.isprintable, description)),
        "cpu": cpu,
        "features": features,
        "vector_lanes": lanes,
        "vector_registers": registers,
        "cores": min(len({min(group) for group in siblings.values()}), MAX_CORES),
        "fast_cpus": fast if len(fast) < len(infos) and max(fast) < MAX_CORES else (),
        "clock_mhz": clock_mhz,
        "fma_per_cycle": fma_per_cycle,
        "separate_adders": has_separate_adders(set.intersection(*flags)),
        **_caches(facts, fast[0], len(siblings[fast[0]]), notes),
    }


def _caches(facts: Facts, cpu: int, threads_per_core: int, notes: list[str]) -> dict[str, int]:
    sizes_kib = {}
    for folder in (f"{CPUS}/cpu{cpu}/cache/index{index}" for index in range(8)):
        level, size = facts[f"{folder}/level"].strip(), re.match(r"([1-9]\d*)K", facts[f"{folder}/size"])
        if size and level in ("1", "2", "3") and "Instruction" not in facts[f"{folder}/type"]:
            cores = len(cpu_list(facts[f"{folder}/shared_cpu_list"])) // threads_per_core if level == "2" else 1
            sizes_kib[f"l{level}_kib"] = int(size[1]) // max(cores, 1)
    if missing := [key for key in USUAL_CACHES_KIB if key not in sizes_kib]:
        notes.append(f"The system does not state {' or '.join(missing)}; these are usual sizes.")
    return USUAL_CACHES_KIB | sizes_kib


def _gpu(facts: Facts, notes: list[str]) -> dict[str, Any] | None:
    """No system file gives the multiprocessors, so they come from the nearest profile."""
    boards, chip = known_boards(), re.search(r"nvidia,(tegra\d+)", facts["compatible"])
    if chip:
        release = re.search(r"R(\d+) .*REVISION: (\d+)", facts["etc/nv_tegra_release"])
        versions = [
            cuda for first, cuda in TEGRA_CUDA.items() if release and first <= tuple(map(int, release.groups()))
        ]
        if chip[1] not in TEGRA_GPUS or not versions:
            notes.append("The GPU is left out: it needs a Xavier or later, and JetPack 5 or later.")
            return None
        model = facts["model"].lower().replace(" ", "-")
        nearest = next((board for name, board in boards.items() if name.removeprefix("jetson-") in model), None)
        found = {"arch": TEGRA_GPUS[chip[1]], "cuda": versions[-1], "shares_memory": True}
    else:
        capability = re.match(r"(\d+)\.(\d)", facts["gpu"])
        cuda = re.search(r"CUDA Version: (\d+\.\d+)", facts["driver"])
        if not (capability and cuda):
            return None
        nearest, found = boards["x86-cuda"], {"arch": f"sm_{capability[1]}{capability[2]}", "cuda": cuda[1]}
    notes.append("Check gpu.multiprocessors against the data sheet. Without the [gpu] table, bundles use only the CPU.")
    return (nearest.gpu.model_dump() if nearest and nearest.gpu else {"multiprocessors": 8}) | found
