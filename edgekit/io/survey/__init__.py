"""What a few scans say about their sensor: a profile for it, or where they contradict one. It needs only NumPy."""

from .checks import check_for_bundle, check_recording, contradictions
from .proposal import Proposal, propose_sensor
from .samples import some_scans

__all__ = ["Proposal", "check_for_bundle", "check_recording", "contradictions", "propose_sensor", "some_scans"]
