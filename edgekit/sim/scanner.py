"""A sensor profile made physical: where each beam points, how high it sits and how well it sees."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from edgekit_runtime import Sensor
from edgekit_runtime.sensors import SENSORS

from .things import Dice

USUAL_HEIGHT_M = 1.78

# The VLP-32C's beams are a third of a degree apart near the horizon and sparse elsewhere.
_VLP32C_DEG = np.array(
    [-25, -15.64, -11.31, -8.84, -7.25, -6.15, -5.33, -4.67, *np.linspace(-4, 1.67, 18), 2.33, 3.33, 4.67, 7, 10.33, 15]
)


@dataclass(frozen=True)
class Scanner:
    sensor: Sensor
    elevations_deg: np.ndarray  # rising
    lifts_m: np.ndarray  # of each beam's start over the sensor's origin
    height_m: float  # of the scan's origin over the ground
    tilt_deg: tuple[float, float] = (0.0, 0.0)  # roll and pitch that the profile does not know of
    noise_m: float = 0.015
    bias_m: float = 0.01  # range error that each beam keeps
    reach_m: float = 110.0  # at which a matt surface of albedo 0.3 fades
    dropout: float = 0.02
    skewed: bool = False  # the vehicle's travel during a turn of the head is left in the scan
    sees_own_car: bool = False


def scanner_for(sensor: Sensor) -> Scanner:
    """Beams are evenly spaced unless the profile has a table, or the grid of a sensor that is known to differ."""
    lifts = np.zeros(sensor.beams)
    layouts = {(known.beams, known.vfov_deg): name for name, known in reversed(SENSORS.items())}  # the first wins
    match layouts.get((sensor.beams, sensor.vfov_deg)):
        case _ if sensor.beam_deg:
            elevations = np.array(sensor.beam_deg)
        case "hdl64e":
            elevations = np.r_[np.linspace(-24.9, -9.0, 32), np.linspace(-8.6, 2.0, 32)]
            lifts = np.repeat([0.12, 0.2], 32)
        case "vlp32c":
            elevations = _VLP32C_DEG
        case "argoverse":
            elevations, lifts = np.r_[_VLP32C_DEG, 0.15 - _VLP32C_DEG], np.repeat([0.05, -0.06], 32)
        case _:
            elevations = np.linspace(sensor.vfov_deg[0], sensor.vfov_deg[1], sensor.beams)
    order = np.argsort(elevations)
    height = sensor.height_m
    if height is None:
        height = USUAL_HEIGHT_M - float((rotation(*np.radians(sensor.mount_rpy_deg)) @ sensor.origin_m)[2])
    return Scanner(sensor, elevations[order], lifts[order], height)


def random_scanner(dice: Dice) -> Scanner:
    """One of many sensors, mounted and calibrated imperfectly, so that training leans on none of them."""
    u = dice.uniform
    name = dice.choices(("hdl64e", "argoverse", "vlp32c", "hdl32e", "os1-128", "other"), (42, 26, 7, 10, 6, 9))[0]
    if name == "other":
        sensor = Sensor(dice.choice((32, 40, 64)), dice.choice((1024, 1800)), (u(-30, -15), u(2, 16)))
    else:
        sensor = SENSORS[name]
    sensor = dataclasses.replace(sensor, rate_hz=20.0 if dice.chance(0.7 if name == "hdl32e" else 0.1) else 10.0)
    scanner = scanner_for(sensor)
    wobble = np.array([dice.gauss(0, 0.04) for _ in range(sensor.beams)])
    return dataclasses.replace(
        scanner,
        elevations_deg=np.sort(scanner.elevations_deg + wobble),
        height_m=scanner.height_m + (u(-0.12, 0.15) if dice.chance(0.8) else u(-0.5, 0.7)),
        tilt_deg=(dice.gauss(0, 0.7), dice.gauss(0, 0.7)),
        noise_m=u(0.005, 0.03),
        bias_m=u(0.0, 0.025),
        reach_m=dice.scale(65, 170),
        dropout=dice.scale(0.005, 0.2),
        skewed=dice.chance(0.5),
        sees_own_car=dice.chance(0.25),
    )


def rotation(roll: float, pitch: float, yaw: float) -> np.ndarray:
    """Rz(yaw) Ry(pitch) Rx(roll)."""
    (cr, cp, cy), (sr, sp, sy) = np.cos([roll, pitch, yaw]), np.sin([roll, pitch, yaw])
    about_z = np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
    return about_z @ np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]]) @ np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
