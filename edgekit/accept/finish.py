"""Keeps the load of each lane on until every lane has its samples."""


class FinishLine:
    """Each lane adds only its own name, so its threads need no lock."""

    def __init__(self, lanes: int) -> None:
        self._lanes, self._finished = lanes, set[str]()

    def cross(self, lane: str) -> None:
        self._finished.add(lane)

    def waits_for_other(self, lane: str) -> bool:
        return len(self._finished | {lane}) < self._lanes
