"""A seeded data set in nuScenes' tables, with imperfect detections for it."""

import json
import math

import numpy as np
from scipy.spatial.transform import Rotation

from edgekit_runtime import Box

VEHICLE = ("vehicle.moving", "vehicle.parked", "vehicle.stopped")
CYCLE = ("cycle.with_rider", "cycle.without_rider")
PERSON = ("pedestrian.moving", "pedestrian.standing", "pedestrian.sitting_lying_down")
# A category's class (or what a detector takes it for), its length, width and height, and its attributes.
CATEGORIES = {
    "vehicle.car": ("car", (4.5, 1.9, 1.6), VEHICLE),
    "vehicle.truck": ("truck", (7.0, 2.5, 3.0), VEHICLE),
    "vehicle.bus.rigid": ("bus", (11.0, 2.9, 3.4), VEHICLE),
    "vehicle.bus.bendy": ("bus", (17.0, 2.9, 3.4), VEHICLE),
    "vehicle.trailer": ("trailer", (12.0, 2.8, 3.8), VEHICLE),
    "vehicle.construction": ("construction_vehicle", (6.5, 2.8, 3.2), VEHICLE),
    "vehicle.emergency.police": ("car", (5.0, 2.0, 1.8), VEHICLE),
    "vehicle.motorcycle": ("motorcycle", (2.1, 0.8, 1.4), CYCLE),
    "vehicle.bicycle": ("bicycle", (1.7, 0.6, 1.3), CYCLE),
    "human.pedestrian.adult": ("pedestrian", (0.7, 0.6, 1.8), PERSON),
    "human.pedestrian.child": ("pedestrian", (0.5, 0.4, 1.2), PERSON),
    "human.pedestrian.police_officer": ("pedestrian", (0.7, 0.6, 1.8), PERSON),
    "human.pedestrian.construction_worker": ("pedestrian", (0.7, 0.6, 1.8), PERSON),
    "human.pedestrian.stroller": ("pedestrian", (0.9, 0.6, 1.1), ()),
    "movable_object.trafficcone": ("traffic_cone", (0.4, 0.4, 1.0), ()),
    "movable_object.barrier": ("barrier", (0.5, 2.5, 1.0), ()),
    "static_object.bicycle_rack": ("bicycle", (9.0, 3.0, 2.5), ()),
}
MOUNT = Rotation.from_euler("xyz", (0.4, -1.4, -90), degrees=True), np.array([0.94, 0.0, 1.84])
SWEEPS_A_SAMPLE = 3
SWEEP_US = 166_000


def placed(rotation, translation):
    return {"rotation": rotation.as_quat()[[3, 0, 1, 2]].tolist(), "translation": np.asarray(translation).tolist()}


class DataSet:
    """`detections`, `poses` and `times_us` have an entry for each sweep, in order of time."""

    def __init__(self, seed=0, scenes=3, samples=8, objects=70, clutter=30):
        self.rng, self.clutter = np.random.default_rng(seed), clutter
        self.detections, self.poses, self.times_us, self.key_frames = [], [], [], {}
        self.tables = {name: [] for name in ("scene", "sample", "sample_data", "ego_pose", "instance")}
        self.tables |= {
            "sample_annotation": [],
            "category": [{"token": name, "name": name} for name in CATEGORIES],
            "attribute": [{"token": name, "name": name} for name in (*VEHICLE, *CYCLE, *PERSON)],
            "sensor": [
                {"token": "camera", "channel": "CAM_FRONT", "modality": "camera"},
                {"token": "lidar", "channel": "LIDAR_TOP", "modality": "lidar"},
            ],
            "calibrated_sensor": [
                {"token": name, "sensor_token": name, **placed(*MOUNT)} for name in ("camera", "lidar")
            ],
            "log": [{"token": "log"}],
            "map": [{"token": "map", "log_tokens": ["log"], "filename": "map.png"}],
            "visibility": [],
        }
        for scene in range(scenes):
            self._add_scene(scene, samples, objects)
        for name in ("sample_data", "ego_pose", "sample_annotation"):
            self.rng.shuffle(self.tables[name])

    def write(self, root, version="v1.0-mini", points=None):
        (root / version).mkdir(parents=True, exist_ok=True)
        for name, records in self.tables.items():
            (root / version / f"{name}.json").write_text(json.dumps(records, indent=0))
        (root / "map.png").touch()
        for record in self.tables["sample_data"]:
            if record["calibrated_sensor_token"] == "lidar":
                (root / record["filename"]).parent.mkdir(parents=True, exist_ok=True)
                np.float32([[5, 5, 0, 9, 0]] if points is None else points).tofile(root / record["filename"])
        return root

    def _add_scene(self, scene, samples, objects):
        rng, name = self.rng, f"scene-{scene + 1:04}"
        self.tables["scene"].insert(0, {"token": name, "name": name, "log_token": "log"})
        origin, heading = np.array([*rng.uniform(300, 2000, 2), 0]), rng.uniform(-math.pi, math.pi)
        things = [self._thing(f"{name}-{index}", origin) for index in range(objects)]
        for rack in [thing for thing in things if thing["category"].endswith("rack")]:
            for category in ("vehicle.bicycle", "vehicle.motorcycle", "human.pedestrian.adult"):
                parked = self._thing(f"{rack['token']}-{category}", origin, category)
                shift = Rotation.from_euler("z", rack["yaw"]).apply(rng.uniform(-1, 1, 3) * (5, 1.7, 1))
                things.append(parked | {"start": rack["start"] + shift, "velocity": rack["velocity"]})
        self.tables["instance"] += [{"token": it["token"], "category_token": it["category"]} for it in things]
        start_us = 1_533_000_000_000_000 + scene * 10**8
        for sweep in range((samples - 1) * SWEEPS_A_SAMPLE + 1):
            t_us = start_us + sweep * SWEEP_US + int(rng.integers(3000))
            t_s, sample = (t_us - start_us) / 1e6, f"{name}-sample-{-(-sweep // SWEEPS_A_SAMPLE)}"
            turn = Rotation.from_euler("xyz", (*rng.normal(0, 0.04, 2), heading + 0.05 * t_s))
            place = origin + np.array([math.cos(heading), math.sin(heading), 0]) * 2 * t_s
            is_key = sweep % SWEEPS_A_SAMPLE == 0
            self._add_sweep(sample, t_us, is_key, placed(turn, place))
            pose = np.eye(4)
            pose[:3, :3], pose[:3, 3] = (turn * MOUNT[0]).as_matrix(), turn.apply(MOUNT[1]) + place
            boxes = []
            if is_key:
                self.key_frames[len(self.poses)] = sample
                self.tables["sample"].append({"token": sample, "timestamp": t_us, "scene_token": name})
                is_empty, is_missed = (sweep // SWEEPS_A_SAMPLE == 2 and scene == which for which in (0, 1))
                seen = [thing for thing in things if not is_empty and rng.random() < thing["visibility"]]
                for thing in seen:
                    self._annotate(thing, sample, t_s)
                boxes = [] if is_missed else self._detect(seen, t_s, pose)
            self.detections.append(boxes)
            self.poses.append(pose)
            self.times_us.append(t_us)

    def _add_sweep(self, sample, t_us, is_key, ego):
        for sensor, channel in (("lidar", "LIDAR_TOP"), ("camera", "CAM_FRONT")):
            token, folder = f"{sensor}-{t_us}", "samples" if is_key else "sweeps"
            record = {"token": token, "sample_token": sample, "ego_pose_token": token, "timestamp": t_us}
            record |= {"calibrated_sensor_token": sensor, "is_key_frame": is_key}
            self.tables["sample_data"].append(
                record | {"filename": f"{folder}/{channel}/n0__{channel}__{t_us}.pcd.bin"}
            )
            self.tables["ego_pose"].append({"token": token, **(ego if sensor == "lidar" else placed(*MOUNT))})

    def _thing(self, token, origin, category=None):
        rng = self.rng
        category = category or str(rng.choice(list(CATEGORIES)))
        return {
            "token": token,
            "category": category,
            "size": CATEGORIES[category][1] * rng.uniform(0.8, 1.2, 3),
            "start": origin + rng.uniform(-1, 1, 3) * (42, 42, 1),
            "yaw": rng.uniform(-math.pi, math.pi),
            "velocity": rng.normal(0, 1, 3) * (2, 2, 0.05) * (rng.random() < 0.5),
            "visibility": rng.choice([0.3, 0.95, 0.95]),  # the gaps leave some without a velocity
            "last": None,
        }

    def _annotate(self, thing, sample, t_s):
        rng, attributes = self.rng, CATEGORIES[thing["category"]][2]
        record = {"token": f"{sample}-{thing['token']}", "sample_token": sample, "instance_token": thing["token"]}
        turn = Rotation.from_euler("xyz", (*rng.normal(0, 0.02, 2), thing["yaw"]))
        record |= placed(turn, thing["start"] + thing["velocity"] * t_s + rng.normal(0, 0.02, 3))
        record |= {"size": thing["size"][[1, 0, 2]].tolist(), "prev": "", "next": ""}
        record |= {"num_lidar_pts": int(rng.integers(6)), "num_radar_pts": int(rng.integers(2))}
        usual = attributes[:1] if thing["velocity"].any() else attributes[1:]
        record["attribute_tokens"] = [str(rng.choice(usual))] if usual and rng.random() < 0.9 else []
        if thing["last"]:
            thing["last"]["next"], record["prev"] = record["token"], thing["last"]["token"]
        thing["last"] = record
        self.tables["sample_annotation"].append(record)

    def _detect(self, things, t_s, pose):
        """Misses, doubles, turned boxes and false ones. Scores have two decimals, so that many are equal."""
        rng, boxes, to_scan = self.rng, [], np.linalg.inv(pose)
        for thing in things:
            for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
                error_m = rng.choice([0.1, 0.4, 1.5])
                center = to_scan[:3] @ (*thing["start"] + thing["velocity"] * t_s + rng.normal(0, error_m, 3), 1)
                yaw = thing["yaw"] + rng.normal(0, 0.15) + math.pi * (rng.random() < 0.1)
                x, y, _ = to_scan[:3, :3] @ (math.cos(yaw), math.sin(yaw), 0)
                velocity = to_scan[:2, :3] @ (thing["velocity"] + rng.normal(0, 0.15, 3))
                score, size = rng.uniform(0.3, 1) - error_m / 6, thing["size"] * rng.uniform(0.85, 1.15, 3)
                boxes.append(box(CATEGORIES[thing["category"]][0], score, center, size, math.atan2(y, x), velocity))
        kinds = list(CATEGORIES.values())
        for kind, score, x, y, yaw in rng.uniform(
            (0, 0, -55, -55, -3), (len(kinds), 0.5, 55, 55, 3), (self.clutter, 5)
        ):
            name, size, _ = kinds[int(kind)]
            boxes.append(box(name, score, (x, y, -1), size, yaw, (0.1, 0.1)))
        return boxes


def box(name, score, center, size, yaw, velocity):
    center, size, velocity = (tuple(round(float(value), 4) for value in values) for values in (center, size, velocity))
    return Box(name, round(float(score), 2), center, size, round(float(yaw), 4), velocity)


def write_results(path, detections, times_us=None):
    """As `edgekit run` does."""
    from edgekit.io import box_to_dict

    with path.open("w") as file:
        for frame, boxes in enumerate(detections):
            line = {"kind": "lidar", "frame": frame, "t_us": times_us[frame] if times_us else 100_000 * frame}
            print(json.dumps(line | {"status": "on_time", "boxes": list(map(box_to_dict, boxes))}), file=file)
    return path
