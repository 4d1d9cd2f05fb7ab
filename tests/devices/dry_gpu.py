"""A GPU that holds nothing and runs nothing. It lists the kernels' texts and every launch, at any width."""

import re
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from flowsim.devices.gpu import GpuDevice
from flowsim.devices.kernels import Launch
from flowsim.devices.ledger import Ledger
from flowsim.methods.runner import BATCH


class Launched(NamedTuple):
    kernel: str
    launch: Launch
    most_threads: int
    """The limit that the kernel's text declares."""


def phantom(shape, dtype):
    """An array of ones that takes no memory."""
    shape = np.atleast_1d(shape)
    return as_strided(np.ones(1, dtype), shape, (0,) * len(shape))


def declared_limits(text):
    """Each kernel's name and launch bound, or None where it declares none."""
    for name, body in re.findall(r"^#define (THREADS|KERNEL) (.*)$", text, re.MULTILINE)[::-1]:
        text = re.sub(rf"(?<!#define )\b{name}\b", body, text)
    found = re.findall(r"__global__ void (?:__launch_bounds__\((\d+)[^)]*\))?\s*(?!__)(\w+)\(", text)
    return {name: int(bound) if bound else None for bound, name in found}


class DryModule:
    def __init__(self, text, launches):
        self._limits, self._launches = declared_limits(text), launches

    def write(self, name, numbers):
        pass

    def launch(self, name, launch, arguments):
        self._launches.append(Launched(name, launch, self._limits[name]))


class DryGpu(GpuDevice):
    """It is its own compiler."""

    seconds = 0.0

    def __init__(self, gpu):
        self.name, self.gpu, self.threads = "dry", gpu, 1
        self.xp = SimpleNamespace(empty=self._array, asarray=np.asarray)
        self.ledger, self.host_ledger = Ledger("device"), Ledger("host")
        self.texts, self.launches, self.largest_array = [], [], 0
        self._modules = {}

    def _array(self, shape, dtype):
        array = phantom(shape, dtype)
        self.largest_array = max(self.largest_array, array.size)
        return array

    def allocate(self, name, shape, dtype, scratch=False):
        # A batch's pool is cut up and viewed as other types. No page of it is ever touched.
        return np.empty(shape, dtype) if name == BATCH else phantom(shape, dtype)

    def copy(self, source, target):
        pass

    def clear(self, array):
        pass

    def address(self, array):
        return 0

    def wait(self):
        pass

    def to_host(self, array):
        return np.array(array)

    def open_compiler(self):
        return self

    def cached(self, source):
        return self._modules.get(source.identity)

    def build(self, sources, threads=1):
        for source in sources:
            if source.identity not in self._modules:
                self.texts.append(source.text())
                self._modules[source.identity] = DryModule(self.texts[-1], self.launches)
        return [self._modules[source.identity] for source in sources]
