"""Two ways to run a bundle's kernels without a GPU, behind the fake driver: their CUDA source compiled as C++, and
TVM's OpenCL output of the same schedules on PoCL."""

import contextlib
import ctypes
import functools
import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from edgekit_targets.cuda.source import kernel_source

SOURCES = Path(__file__).parent / "c"
KERNEL = re.compile(r'extern "C" (__global__ void __launch_bounds__\((\d+)\) (\w+)\((.*?)\) \{.*?^\})', re.S | re.M)
SHARED = re.compile(r"__shared__ alignas\(\d+\) (\w+) (\w+)\[(\d+)\];")
Engine = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int
)


class DriverState(ctypes.Structure):
    COUNTERS = "calls allocations graph_launches uploaded_bytes downloaded_bytes objects retained misuses ptx_modules"
    _fields_ = (*((name, ctypes.c_long) for name in (*COUNTERS.split(), "failing_call")), ("engine", Engine))


def build_driver(folder):
    sources = SOURCES / "fake_driver.c", SOURCES / "fake_threads.c"
    options = "-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    subprocess.run(["gcc", *options, *sources, "-ldl", "-o", folder / "libcuda.so.1"], check=True)
    return folder / "libcuda.so.1"


def register(source, folder, library="none"):
    for _, threads, symbol, parameters in KERNEL.findall(source):
        (folder / symbol).write_text(f"{parameters.count('*')} {threads} {library}\n")


def emulate(source, folder):
    """Makes the kernels of a bundle's kernels.cu known to the fake driver that lies in the folder."""

    def on_host(kernel):
        numbers, (text, _, symbol, parameters) = itertools.count(), kernel.groups()
        text = SHARED.sub(
            lambda m: f"auto *{m[2]} = ({m[1]} *)fake_shared({next(numbers)}, sizeof({m[1]}[{m[3]}]));", text
        )
        arguments = ", ".join(f"p[{i}]" for i in range(parameters.count("*")))
        return f'{text}\nextern "C" void run_{symbol}(any_pointer *p) {{ {symbol}({arguments}); }}'

    library = folder / f"kernels{len(list(folder.glob('*.so')))}.so"
    options = (
        "-O1",
        "-march=native",
        "-fno-strict-aliasing",
        "-w",
        "-shared",
        "-fPIC",
        "-include",
        SOURCES / "emulated_cuda.h",
    )
    command = ["g++", *options, "-x", "c++", "-", "-x", "none", folder / "libcuda.so.1", "-o", library]
    subprocess.run(command, input=KERNEL.sub(on_host, source), text=True, check=True)
    register(source, folder, library)


class OpenCl:
    """PoCL's device is the CPU, so its kernels take the fake driver's pointers as they are."""

    def __init__(self):
        import pyopencl

        self.cl, self.kernels, self.launched = pyopencl, {}, set()
        platform = None
        with contextlib.suppress(pyopencl.LogicError):  # there is no platform at all
            platform = next((platform for platform in pyopencl.get_platforms() if "Portable" in platform.name), None)
        if platform is None:
            pytest.skip("needs pocl-opencl-icd")
        self.context = pyopencl.Context(platform.get_devices(pyopencl.device_type.CPU))
        self.queue = pyopencl.CommandQueue(self.context)
        self.engine = Engine(self.launch)

    def add(self, functions):
        sources = itertools.starmap(functools.partial(kernel_source, options={"kind": "opencl"}), functions.items())
        program = self.cl.Program(self.context, "\n".join([(SOURCES / "prelude.cl").read_text(), *sources]))
        self.kernels |= {kernel.function_name: kernel for kernel in program.build("-w").all_kernels()}

    def launch(self, symbol, blocks, threads, parameters, count):
        kernel = self.kernels[symbol.decode()]
        for i, address in enumerate(parameters[:count]):
            kernel.set_arg(i, self.cl.SVM(np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(address))))
        self.cl.enqueue_nd_range_kernel(self.queue, kernel, (blocks * threads,), (threads,)).wait()
        self.launched.add(symbol.decode())
