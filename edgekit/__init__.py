"""LiDAR and event-camera perception, compiled for one board. Importing this loads neither PyTorch nor TVM."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgekit_runtime.api import *  # noqa: F403
else:
    from edgekit_runtime import __dir__, __getattr__  # noqa: F401
