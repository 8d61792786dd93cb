"""What onnxscript's optimiser must leave out."""

from contextlib import AbstractContextManager
from unittest import mock

from onnxscript.rewriter.rules.common import slice_split_rule


def without_slow_rules() -> AbstractContextManager[object]:
    """The rule that makes two Slices a Split goes through the whole graph for each node, and gains us nothing."""
    return mock.patch.object(slice_split_rule, "try_rewrite", lambda *_, **__: None)
