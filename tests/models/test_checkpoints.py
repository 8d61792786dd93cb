"""Checkpoints of other projects, against the boxes that those projects' own code gave."""

import os

import pytest
import safetensors.torch
import torch

from edgekit.config import PRESETS, load_pipeline
from edgekit.models.centerpoint import CenterPoint
from edgekit.models.checkpoints import load_detector
from edgekit_runtime import EdgekitError, load_sensor
from edgekit_runtime.stages import Candidates, Window
from tests.checkpoints import assert_same_boxes, recorded, recorded_boxes, save_checkpoint, seeded_state, seeded_sweeps
from tests.detectors import pytorch_boxes

CASES = recorded()
SIX_FEATURES = "detector.features=['x', 'y', 'z', 'deviation', 'intensity', 'age']"


def loaded(case, path, *settings, pipeline=None, to_train=False):
    config = load_pipeline(pipeline or case["pipeline"], [*case["settings"], *settings])
    model = CenterPoint(config.detector).eval()
    return config, model, load_detector(model, config.detector, path, to_train)


def assert_gives_the_recorded_boxes(case, path, *settings):
    config, model, source = loaded(case, path, *settings)
    window = Window(load_sensor("nuscenes"), config.window_settings())
    for sweep in seeded_sweeps():
        cloud = window.push(*sweep)
    assert_same_boxes(pytorch_boxes(model, config, cloud, window.to_detector), recorded_boxes(case))
    return source


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.pth"


@pytest.mark.parametrize("name", CASES)
def test_the_boxes_are_those_of_the_source_project(name, path):
    source = assert_gives_the_recorded_boxes(CASES[name], save_checkpoint(CASES[name], path))
    assert name.startswith(source["project"])
    assert ("pi/2" in source["angle"]) == (source["project"] in ("original", "mmdet3d-0.x"))


@pytest.mark.parametrize(("axes", "order"), [("zyxio", (1, 2, 3, 4, 0)), ("zyxoi", (1, 2, 3, 0, 4))])
def test_the_other_sparse_layouts_with_a_sixth_feature(axes, order, path):
    case = CASES["mmdet3d-voxel"]
    state = {name: t.permute(order) if t.ndim == 5 else t for name, t in seeded_state(case["shapes"]).items()}
    source = assert_gives_the_recorded_boxes(case, save_checkpoint(case, path, state), SIX_FEATURES)
    assert (source["sparse_axes"], "deviation" in source["features"]) == (axes, False)


@pytest.mark.parametrize(
    "save",
    [
        lambda case, state, path: save_checkpoint(case, path, _use_new_zipfile_serialization=False),
        lambda case, state, path: save_checkpoint(case, path, {f"module.{key}": t for key, t in state.items()}),
        lambda case, state, path: torch.save({"state_dict": state, "ema_state_dict": {"x": torch.ones(1)}}, path),
        lambda case, state, path: torch.save(state, path),
        lambda case, state, path: safetensors.torch.save_file(state, path),
    ],
)
def test_however_it_was_saved(save, path):
    case = CASES["original-pillar"]
    save(case, seeded_state(case["shapes"]), path)
    assert_gives_the_recorded_boxes(case, path)


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_in_the_file_is_run_and_a_cut_one_is_refused(zipped, path, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    case, config = CASES["original-pillar"], f"import os; os.mkdir({str(tmp_path / 'made')!r})"
    save_checkpoint(case, path, meta={"hook": Maker(), "config": config}, _use_new_zipfile_serialization=zipped)
    loaded(case, path)
    assert not (tmp_path / "made").exists()
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(EdgekitError, match="cut short"):
        loaded(case, path)


def test_the_pipeline_says_what_a_stripped_file_does_not(path):
    case = CASES["mmdet3d-0.x-legacy-circle"]
    with pytest.raises(EdgekitError, match=r"linear.weight is \(64, 10\), not \(64, 11\)"):
        loaded(case, save_checkpoint(case, path, meta={}))
    told = "detector.checkpoint={project='mmdet3d-0.x', legacy_pillars=true, transposed_1x1_neck=true}"
    assert_gives_the_recorded_boxes(case, path, told)


@pytest.mark.parametrize(
    ("meta", "project"),
    [
        ({"mmdet_version": "2.5.0"}, "mmdet3d-0.x"),
        ({"mmdet_version": "2.24.0", "mmdet3d_version": "1.0.0rc3+abc"}, "mmdet3d"),
        ({}, "mmdet3d"),
    ],
)
def test_the_file_tells_which_mmdet3d_trained_it(meta, project, path):
    case = CASES["mmdet3d-voxel"]
    assert loaded(case, save_checkpoint(case, path, meta=meta))[2]["project"] == project


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("dense_head.heads_list.0.iou.1.bias", "an IoU branch"),
        ("pts_bbox_head.task_heads.0.feature_adapt_cls.weight", "DCN"),
        ("dense_head.conv_cls.weight", "an anchor head"),
        ("roi_head.cls_layers.0.weight", "a second stage"),
        ("pts_neck.deblocks.0.0.weight", "ambiguous"),
        ("backbone_2d.attention.weight", "not expected"),
        ("vfe.pfn_layers.0.linear.weight", "other shapes"),
        ("dense_head.shared_conv.1.running_var", "negative variance"),
    ],
)
def test_a_key_that_does_not_belong_is_named(key, message, path):
    case = CASES["openpcdet-pillar"]
    save_checkpoint(case, path, seeded_state(case["shapes"]) | {key: torch.full((64,), key.count("_var") * -1.0)})
    with pytest.raises(EdgekitError, match=message) as error:
        loaded(case, path)
    assert key in str(error.value) and str(path) in str(error.value)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("openpcdet-plain-no-velocity", "detector.velocity=true", "missing: .*vel.*set detector.velocity=false"),
        ("original-voxel", "detector.groups=[['a', 'b', 'c']]", r"groups hold \[1, 2\] classes"),
        ("original-voxel", "detector.checkpoint.project=mmdet3d", 'project = "original"'),
        ("original-pillar", "detector.neck=add", "needs detector.neck=concat"),
    ],
)
def test_a_pipeline_that_does_not_fit_is_told_what_to_change(name, setting, message, path):
    with pytest.raises(EdgekitError, match=message):
        loaded(CASES[name], save_checkpoint(CASES[name], path), setting)


def test_an_unknown_layout_is_refused_with_its_keys(path):
    torch.save({"state_dict": {"encoder.weight": torch.ones(2)}}, path)
    with pytest.raises(EdgekitError, match=r"unknown layout: it has encoder\.weight"):
        loaded(CASES["original-pillar"], path)


def test_sparse_kernels_that_fit_two_layouts_are_refused(path):
    case = CASES["openpcdet-plain-no-velocity"]
    shapes = {name: shape for name, shape in case["shapes"].items() if "backbone_3d.conv_out" not in name}
    shapes = {name: [5] * len(shape) if "backbone_3d" in name else shape for name, shape in shapes.items()}
    shapes |= {name.replace("input", "out"): shape for name, shape in shapes.items() if "conv_input" in name}
    shapes |= {name: [3, 3, 3, 5, 5] for name, shape in shapes.items() if len(shape) == 5}
    shapes |= {"backbone_3d.conv_out.0.weight": [3, 1, 1, 5, 5], "backbone_2d.blocks.0.1.weight": [24, 10, 3, 3]}
    levels = "detector.voxels.levels=[{width=5, blocks=1}, {width=5}, {width=5}, {width=5, pad_z=false}]"
    with pytest.raises(EdgekitError, match=r"ambiguous: backbone_3d\.conv_input.*zyxio and zyxoi"):
        loaded(case, save_checkpoint(case, path, seeded_state(shapes)), levels, "detector.voxels.output_width=5")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("model = dict(voxel_size=[0.1, 0.1, 0.2])", r"cells of \[0.1, 0.1, 0.2\]"),
        ("model = dict(norm_bbox=False)", "norm_bbox"),
        ("t = [dict(num_class=3, class_names=['car', 'traffic_cone', 'pedestrian'])]", "another order"),
    ],
)
def test_the_configuration_in_the_file_is_checked(config, message, path):
    case = CASES["mmdet3d-voxel"]
    with pytest.raises(EdgekitError, match=message):
        loaded(case, save_checkpoint(case, path, meta={"cfg": config}))


def test_a_stock_checkpoint_names_the_shipped_pipelines_that_fit(path):
    case = CASES["openpcdet-voxel"]
    save_checkpoint(case, path, {name: torch.zeros(shape) for name, shape in case["stock_shapes"].items()})
    with pytest.raises(EdgekitError, match="It fits openpcdet-nuscenes-voxel0075, openpcdet-nuscenes-voxel01;"):
        loaded({"settings": []}, path, pipeline="lidar")


@pytest.mark.parametrize("name", sorted(path.stem for path in PRESETS.glob("*-nuscenes-*.toml")))
def test_stock_pipelines_take_ten_full_sweeps_and_five_features(name):
    config = load_pipeline(name)
    assert (config.window.sweeps, config.window.mode) == (10, "NF")
    assert config.detector.features[:5] == ["x", "y", "z", "intensity", "age"]
    assert "deviation" not in config.detector.features and name.startswith(config.detector.checkpoint.project)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("detector.range_m=[-80, -80, -5, 80, 80, 3]", "center_range_m must .* cover range_m"),
        ("detector.groups=[['car']]", "circle_nms_m2 needs a value for each"),
    ],
)
def test_what_a_base_sets_for_its_own_range_and_classes_is_not_applied_to_others(setting, message):
    with pytest.raises(EdgekitError, match=message):
        load_pipeline("mmdet3d-nuscenes-pillar02-circle", [setting])


@pytest.mark.parametrize(("project", "cells"), [("original", [0, 1]), ("mmdet3d", [0, 0, 1, 1])])
def test_only_the_original_takes_one_class_from_a_cell(project, cells):
    head = load_pipeline(f"{project}-nuscenes-pillar02").detector.head_settings()[1] | {"rows": 1, "columns": 3}
    assert Candidates([[3, 1, -9], [2, 1, -9]], head).cells.tolist() == cells
