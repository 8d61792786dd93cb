"""An option that has no effect is more likely a mistake than meant."""

import sys
from collections.abc import Mapping

from edgekit_runtime import EdgekitError


def refuse_without(given: object, option: str, dependents: Mapping[str, object]) -> None:
    for name, value in dependents.items():
        if value is not None and not given:
            raise EdgekitError(f"{name} needs {option}")


def warn_unless(used: object, reason: str, options: Mapping[str, object]) -> None:
    """For options that scripts pass to every command alike, which a refusal would break."""
    for name, value in options.items():
        if value is not None and not used:
            print(f"warning: {name} has no effect {reason}", file=sys.stderr)
