"""The networks on this machine's GPU in fp16, against PyTorch with cuDNN, and TensorRT if it is there.

Our time is that of the network's steps, with their copies. The peers start from the pillar image or the sampled points,
which already lie on the GPU, and end with their outputs on the host.
"""

import importlib.util
import statistics
import time

import pytest
import torch

import edgekit
from edgekit.compile import compile_bundle
from edgekit.config import PRESETS, load_pipeline
from edgekit.models.centerpoint import CenterPoint
from edgekit.models.rapidlidar_weights import read_completion_weights, write_completion_weights
from edgekit.models.weights import load_weights
from edgekit_export.torch_export import OPSET
from tests.benchmarks.drives import full_window, last_cloud
from tests.benchmarks.figures import against
from tests.benchmarks.peers import completion_feeds
from tests.detectors import seeded_detector
from tests.gpu.machine import real_gpu, write_board
from tests.rapidlidar_weights import PAPER, changed, seeded_model

DEVICE, WARM_UPS, CALLS = "cuda", 10, 50

pytestmark = pytest.mark.long


@pytest.fixture
def gpu_board(tmp_path):
    if not real_gpu():
        pytest.skip("this machine has no GPU")
    if not torch.cuda.is_available():
        pytest.fail("this PyTorch has no CUDA; install the default build of the same version")
    return write_board(tmp_path / "this-gpu.toml", real_gpu())


class DensePart(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        shared = self.model.trunk.backbone(image)
        return *(heatmap(shared) for heatmap in self.model.trunk.heatmaps), *self.model.regression.dense(shared)


def pytorch(module, inputs):
    torch.backends.cudnn.benchmark = True
    module, inputs = module.to(DEVICE), [tensor.to(DEVICE) for tensor in inputs]
    if isinstance(module, DensePart):  # positions, which the other model computes with, need more than halves
        module = module.half().to(memory_format=torch.channels_last)
        inputs = [inputs[0].half().contiguous(memory_format=torch.channels_last)]

    @torch.inference_mode()
    @torch.autocast(DEVICE, torch.float16)
    def call():
        outputs = module(*inputs)
        return [output.cpu() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return call


def tensorrt(module, inputs):
    """None if it refuses the model, as it does a 5D GridSample."""
    import tensorrt as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder, explicit = trt.Builder(logger), getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network, config = (
        builder.create_network(0 if explicit is None else 1 << int(explicit)),
        builder.create_builder_config(),
    )
    config.set_flag(trt.BuilderFlag.FP16)
    exported = torch.onnx.export(module, tuple(inputs), opset_version=OPSET, verbose=False).model_proto
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(exported.SerializeToString()) or not (
        plan := builder.build_serialized_network(network, config)
    ):
        return None
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    context, stream = engine.create_execution_context(), torch.cuda.Stream()
    tensors = {value.name: tensor.cuda() for value, tensor in zip(exported.graph.input, inputs, strict=True)}
    outputs = {v.name: torch.empty(*engine.get_tensor_shape(v.name), device="cuda") for v in exported.graph.output}
    for name, tensor in (tensors | outputs).items():
        context.set_tensor_address(name, tensor.data_ptr())

    def call(_kept_alive=(runtime, engine, tensors)):
        context.execute_async_v3(stream.cuda_stream)
        stream.synchronize()
        return [output.cpu() for output in outputs.values()]

    return call


def compare(record, model, push, steps, module, inputs):
    def median_ms(measure_ms):
        return round(statistics.median([measure_ms() for _ in range(WARM_UPS + CALLS)][WARM_UPS:]), 3)

    def wall_ms(call):
        start = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - start)

    peers = {"TensorRT": tensorrt(module, inputs)} if importlib.util.find_spec("tensorrt") else {}
    peers["PyTorch"] = pytorch(module, inputs)  # last, because it moves the module
    times = {"edgekit": median_ms(lambda: sum(us for step, us in push().step_us.items() if step in steps) / 1000)}
    times |= {name: median_ms(lambda call=call: wall_ms(call)) for name, call in peers.items() if call}
    cells, _ = against({name: ms / 1000 for name, ms in times.items()})
    record("gpu", {"Model": model, "GPU": torch.cuda.get_device_name()}, cells)
    for peer, targets in {"PyTorch": (1.5, None), "TensorRT": (None, 2)}.items():
        if peer in times:
            record.goal(f"{model} on a GPU against {peer} \N{DAGGER}", times[peer] / times["edgekit"], *targets)


@pytest.mark.parametrize("preset", ["lidar", "centerpoint-nuscenes"])
def test_centerpoint(record, gpu_board, scans, preset, tmp_path):
    config = load_pipeline(preset)
    weights, model = config.detector.weights or tmp_path / "seeded.safetensors", CenterPoint(config.detector).eval()
    if not config.detector.weights:
        seeded_detector(config, last_cloud(config, scans), 100, weights)
    load_weights(model, weights)
    compile_bundle(preset, tmp_path / "bundle", gpu_board, {"detector": weights}, precision="fp16")
    image = torch.rand(1, config.detector.pillar_width, *model.trunk.image_shape)
    _pipeline, push = full_window(tmp_path / "bundle", scans, 1)
    compare(record, f"`{preset}`", push, ("trunk", "regression"), DensePart(model).eval(), [image])


@pytest.mark.parametrize("size", ["preset", "published"])
def test_rapidlidar(record, gpu_board, scans, size, tmp_path):
    weights = PRESETS / "completion.safetensors" if size == "preset" else tmp_path / "seeded.safetensors"
    if size == "published":
        write_completion_weights(weights, seeded_model(changed(PAPER, s_max_m=2)))
    model, points = read_completion_weights(weights)[0].eval(), scans[0].points
    compile_bundle("completion", tmp_path / "bundle", gpu_board, {"completion": weights}, precision="fp16")
    pipeline = edgekit.load(tmp_path / "bundle")
    inputs = list(map(torch.from_numpy, completion_feeds(model.config, points).values()))
    compare(record, f"RapidLiDAR, {size}", lambda: pipeline.push_scan(points), ("completion",), model, inputs)
