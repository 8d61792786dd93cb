"""Streams decoded input to a bundle's edgekit-run, which paces and measures, and reads its results back.

The messages are those of runtime/src/runner/protocol.h. One request is in flight and at most one is read ahead, so
memory does not grow with the recording.
"""

from .replayer import NEVER_NS, Replayer, Request, Result, scan_requests

__all__ = ["NEVER_NS", "Replayer", "Request", "Result", "scan_requests"]
