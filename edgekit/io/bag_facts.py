"""What `edgekit inspect` says of a bag, which may hold both scans and events."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .event_facts import describe_events
from .events.ros import EVENT_TYPES, RosEvents
from .ros.bag import Bag
from .ros.clouds import CLOUD


def describe_bag(path: Path, names: Sequence[str], describe_scans: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Naming a topic of the one kind leaves out the other."""
    bag, types = Bag(path).survey(), (CLOUD, *EVENT_TYPES)
    held = bag.named(names, types) or bag.topics_of(types) or [bag.choose("point clouds or events", types, names)]
    scans = describe_scans() if any(topic.type == CLOUD for topic in held) else {}
    events = describe_events(RosEvents(path, names, bag)) if any(topic.type != CLOUD for topic in held) else {}
    if scans and events:
        renamed = {"format": "event_format", "t_first_us": "event_t_first_us", "t_last_us": "event_t_last_us"}
        events = {renamed.get(key, key): value for key, value in events.items()}
    notes = list(dict.fromkeys([*scans.pop("notes", ()), *events.pop("notes", ())]))
    topics = {topic.name: {"type": topic.type, "messages": count} for topic, count in sorted(bag.counts.items())}
    return scans | events | {"topics": topics, "notes": notes}
