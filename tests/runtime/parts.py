"""The C stages as many threads could run them."""

from edgekit_runtime.stages import HALVES, PARTS


class InParts:
    """Runs a stage's parts one by one and backwards, so that a part spoils any later one that it writes into."""

    def __init__(self, library):
        self._library = library

    def __getattr__(self, name):
        stage = getattr(self._library, name)

        def call(*arguments):
            if arguments[-2:] not in ((0, PARTS), (0, HALVES)):
                return stage(*arguments)
            return max(stage(*arguments[:-2], part, part + 1) for part in reversed(range(arguments[-1])))

        return call
