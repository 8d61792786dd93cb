"""Plain COCO box AP, for boxes in an image."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from edgekit_runtime import EventBox

MAX_DETECTIONS = 100  # of a class in an image
_AT_50, _AT_75 = 0, 5  # among the IoU thresholds 0.5, 0.55 ... 0.95

Images = Sequence[Sequence[EventBox]]


class Precision(TypedDict):
    """The three are None without a label to find."""

    map: float | None
    ap50: float | None
    ap75: float | None
    labels: int


class CocoScores(Precision):
    """Means over the classes that have labels."""

    classes: dict[str, Precision]


def coco_scores(
    detections: Images, truths: Images, classes: Sequence[str], ignored: Images | None = None
) -> CocoScores:
    """Each holds a list of boxes for each image; boxes of other classes are left out. An ignored box need not be
    found, and a detection that matches one is neither right nor wrong."""
    ignored = [[] for _ in truths] if ignored is None else ignored
    if not len(detections) == len(truths) == len(ignored):
        raise ValueError("detections, truths and ignored boxes must cover the same images")
    wanted = _annotations(truths, classes, area=1)
    counts = np.bincount([box["category_id"] for box in wanted], minlength=len(classes)).tolist()
    precision = np.zeros((10, 1, len(classes)))  # by IoU threshold, recall and class
    if wanted:
        # COCO ignores the labels whose area is out of range, and matches them like any other.
        labels = _data_set(wanted + _annotations(ignored, classes, area=-1), len(truths), classes)
        found = _data_set(_annotations(detections, classes, area=1), len(truths), classes)
        evaluation = COCOeval_faster(labels, found, "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, math.inf]], [MAX_DETECTIONS]
        evaluation.evaluate()
        evaluation.accumulate()
        precision = evaluation.eval["precision"][..., 0, 0]
    by_class = {name: _means(precision[..., index], counts[index]) for index, name in enumerate(classes)}
    return {**_means(precision[..., np.flatnonzero(counts)], len(wanted)), "classes": by_class}


def _means(precision: np.ndarray, labels: int) -> Precision:
    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if labels else None

    return {"map": mean(precision), "ap50": mean(precision[_AT_50]), "ap75": mean(precision[_AT_75]), "labels": labels}


def _annotations(images: Images, classes: Sequence[str], area: float) -> list[dict[str, Any]]:
    ids = {name: index for index, name in enumerate(classes)}
    return [
        {"image_id": image, "category_id": ids[box.label], "area": area, "iscrowd": 0}
        | {"bbox": [float(value) for value in box.xywh], "score": float(box.score)}
        for image, boxes in enumerate(images)
        for box in boxes
        if box.label in ids
    ]


def _data_set(annotations: list[dict[str, Any]], images: int, classes: Sequence[str]) -> COCO:
    for number, annotation in enumerate(annotations, 1):  # 0 means "no match"
        annotation["id"] = number
    categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
    return COCO({"images": [{"id": i} for i in range(images)], "categories": categories, "annotations": annotations})
