"""Another project's CenterPoint checkpoint: its tensors, whose they are, and what the file says of its training."""

import ast
import contextlib
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from edgekit_runtime import EdgekitError

from .checkpoint_layouts import LAYOUTS, UNSUPPORTED

CONTAINERS = ("model_state.", "state_dict.", "model_state_dict.", "model.")
MAX_CONFIG_CHARACTERS = 1_000_000  # a stock one has about 20,000
LISTED_KEYS = 4
_WRAPPERS = re.compile(r"^((module|model|_orig_mod)\.)+")


@dataclass(frozen=True)
class Checkpoint:
    project: str  # a key of LAYOUTS
    tensors: dict[str, Tensor]
    predates_1_0: bool | None  # of MMDetection3D, if the file tells
    calls: list[dict[str, Any]]  # the literal arguments of each dict(...) in the configuration that the file holds

    def recorded(self, key: str) -> list[Any]:
        return [call[key] for call in self.calls if key in call]

    def choice(self, module: str, key: str, default: Any) -> Any:
        """A module's argument, with that module's own default, or None if the file does not describe the module."""
        return next((call.get(key, default) for call in self.calls if call.get("type") == module), None)


def network_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without the optimiser's, and without the prefixes of containers and wrappers."""
    container = next((prefix for prefix in CONTAINERS if any(name.startswith(prefix) for name in tensors)), "")
    inside = {name.removeprefix(container): tensor for name, tensor in tensors.items() if name.startswith(container)}
    bare = {_WRAPPERS.sub("", name): tensor for name, tensor in inside.items()}
    return bare if len(bare) == len(inside) else inside


def recognise(path: Path, tensors: Mapping[str, Tensor], content: Any) -> Checkpoint:
    counters = ("num_batches_tracked", "global_step")
    floats = {name: tensor.float() for name, tensor in tensors.items() if not name.endswith(counters)}
    for part, pattern in UNSUPPORTED.items():
        if found := [name for name in floats if re.search(pattern, name)]:
            raise EdgekitError(f"{path}: it has {part}, which cannot be imported: {listed(found)}")
    owned = {key: [name for name in floats if name.partition(".")[0] in LAYOUTS[key].roots] for key in LAYOUTS}
    owners = [key for key, names in owned.items() if names]
    if len(owners) > 1:
        parts = " and ".join(f"{LAYOUTS[key].title} ({listed(owned[key])})" for key in owners)
        raise EdgekitError(f"{path}: its layout is ambiguous: it has keys of {parts}")
    if not owners:
        heads = ", ".join(f"{layout.head}.* ({layout.title})" for layout in LAYOUTS.values())
        raise EdgekitError(
            f"{path}: weights of another model, in an unknown layout: it has {listed(floats) or 'no tensors'}, "
            f"and none of trunk.* (edgekit), {heads}"
        )
    meta = content.get("meta") if isinstance(content, dict) else None
    meta = meta if isinstance(meta, dict) else {}
    return Checkpoint(owners[0], floats, _predates_1_0(meta), _calls(meta.get("cfg", meta.get("config"))))


def listed(items: Iterable[str]) -> str:
    items = list(items)
    return ", ".join(items[:LISTED_KEYS]) + f" and {len(items) - LISTED_KEYS} more" * (len(items) > LISTED_KEYS)


def _predates_1_0(meta: dict[str, Any]) -> bool | None:
    """The earliest releases stored only mmdet_version, and those from 1.1 on store only mmengine_version."""
    if isinstance(version := meta.get("mmdet3d_version"), str):
        return version.startswith("0.")
    return False if "mmengine_version" in meta else True if "mmdet_version" in meta else None


def _calls(text: Any) -> list[dict[str, Any]]:
    """The text is Python. It is parsed, and never run."""
    if not isinstance(text, str) or len(text) > MAX_CONFIG_CHARACTERS:
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    calls: dict[ast.Call, dict[str, Any]] = defaultdict(dict)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        for keyword in call.keywords:
            with contextlib.suppress(ValueError, TypeError):  # not a literal
                calls[call][str(keyword.arg)] = ast.literal_eval(keyword.value)
    return list(calls.values())
