"""Simulated LiDAR drives with labels."""

from .drive import SimulatedScan, simulate_drive
from .writer import write_drive

__all__ = ["SimulatedScan", "simulate_drive", "write_drive"]
