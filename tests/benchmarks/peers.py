"""The engines that edgekit is timed against, in FP32, and a timer that takes turns between them."""

import statistics
import time

from edgekit_export.reference import reference_session

SETTLE_S = 0.03  # for the last engine's threads to stop spinning


def onnx_runtime(model, threads):
    session = reference_session(model.SerializeToString(), threads)
    return lambda feeds: session.run(None, feeds)


def openvino(model, threads):
    import openvino as ov

    # Without the hint, OpenVINO computes in bf16 where the processor has it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    core = ov.Core()
    request = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)


ENGINES = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino}


def race(benchmark, ours, peers, rounds=5, calls=3):
    """Times each callable in turn, so that a noisy moment hits them all, and records the ratio to the fastest peer."""
    times = {name: [] for name in ("edgekit", *peers)}
    for _ in range(rounds):
        for name, call in {"edgekit": ours, **peers}.items():
            time.sleep(SETTLE_S)
            call()
            for _ in range(calls):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    median_ms = {name: round(1000 * statistics.median(values), 3) for name, values in times.items()}
    ratio = min(median_ms[name] for name in peers) / median_ms["edgekit"]
    benchmark.pedantic(ours, rounds=rounds * calls, warmup_rounds=1)
    benchmark.extra_info.update(median_ms=median_ms, ratio=round(ratio, 2))
    print(f"\n{benchmark.name}: {ratio:.2f}x the fastest peer; median ms {median_ms}")
