"""Runs the GPU kernels' text on the CPU, a fibre for each thread.

This checks indices, tables and barriers where there is no GPU. It says nothing about a driver or a card.
"""

import ctypes
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from flowsim.devices.compiler import Compiler
from flowsim.devices.cpu import CpuDevice
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.records.machine import Gpu

PRELUDE = r"""
#include <cmath>
#include <csetjmp>
#include <cstring>
#include <ucontext.h>
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __constant__
#define __shared__ static
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
using Atom = unsigned long long;
static Atom atomicAdd(Atom* at, Atom more) { return (*at += more) - more; }
static Atom atomicCAS(Atom* at, Atom old, Atom now) { Atom was = *at; if (was == old) *at = now; return was; }
struct double2 { double x, y; };
struct uint2 { unsigned x, y; };
struct float2 { float x, y; };
static double2 make_double2(double x, double y) { return {x, y}; }
static float2 make_float2(float x, float y) { return {x, y}; }
static struct { unsigned x; } threadIdx, blockIdx, gridDim;
static jmp_buf scheduler, waiting[1024];
static char stacks[1024][1 << 16], finished[1024];
static unsigned long long* given;
static void (*kernel)(...);
static void __syncthreads() { if (!_setjmp(waiting[threadIdx.x])) _longjmp(scheduler, 1); }
static void fibre() {
  for (;;) {
    __syncthreads();
    kernel(given[0], given[1], given[2], given[3], given[4], given[5], given[6], given[7],
           given[8], given[9], given[10], given[11]);
    finished[threadIdx.x] = 1;
  }
}
extern "C" void launch(void (*function)(...), unsigned blocks, unsigned threads,
                       unsigned long long* arguments) {
  static unsigned made;
  static ucontext_t context;
  kernel = function, given = arguments, gridDim.x = blocks;
  for (; made < threads; made++) {
    getcontext(&context);
    context.uc_stack = {stacks[made], 0, sizeof stacks[made]};
    makecontext(&context, fibre, 0);
    threadIdx.x = made;
    if (!_setjmp(scheduler)) setcontext(&context);
  }
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    for (memset(finished, 0, threads); !finished[0];)
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
        if (!_setjmp(scheduler)) _longjmp(waiting[threadIdx.x], 1);
}
"""

GPU = Gpu(0, "emulated", "cuda", "sm_90", 1 << 30, 1 << 30, 64 << 10, 1024, 1e12, 1e12, 1e12)
MOST_BLOCKS = 3
"""So few that every kernel must stride."""


class EmulatedModule:
    def __init__(self, code):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(code)
            file.flush()
            self._library = ctypes.CDLL(file.name)

    def write(self, name, numbers):
        ctypes.memmove(
            ctypes.byref(ctypes.c_char.in_dll(self._library, name)), numbers.ctypes.data, numbers.nbytes
        )

    def launch(self, name, launch, arguments):
        words = np.array([one if isinstance(one, int) else one.ctypes.data for one in arguments] + [0] * 12)
        # Each block of a pass has its own tile.
        blocks = launch.blocks if name == "run_pass" else min(launch.blocks, MOST_BLOCKS)
        self._library.launch(
            getattr(self._library, name), blocks, launch.threads, ctypes.c_void_p(words.ctypes.data)
        )


class HostCompiler(Compiler):
    def _compile(self, text):
        text = re.sub(r"extern __shared__ (\w+ \w+)\[\]", r"static \1[1 << 14]", text)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder) / "kernel.so"
            options = ["-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-w", "-o", library]
            subprocess.run(["g++", "-x", "c++", "-", *options], input=PRELUDE + text, text=True, check=True)
            return library.read_bytes()

    def _load(self, code):
        return EmulatedModule(code)


class EmulatedGpu(CpuDevice, GpuDevice):
    def __init__(self):
        if not shutil.which("g++"):
            pytest.skip("emulating a GPU needs g++")
        super().__init__()
        self.gpu = GPU

    _host_bytes, stream, use = Device._host_bytes, Device.stream, Device.use

    def copy(self, source, target):
        target[...] = source

    def clear(self, array):
        array.fill(0)

    def address(self, array):
        return array.ctypes.data

    def open_compiler(self):
        return HostCompiler(PRELUDE)
