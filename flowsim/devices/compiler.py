"""From source text to loaded code, through the disk cache."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from flowsim.devices.cache import KernelCache, digest

Loaded = TypeVar("Loaded")


class Source(NamedTuple):
    """Text that is written only if it must be compiled. Equal identities mean equal texts."""

    identity: str
    text: Callable[[], str]


class Compiler(ABC, Generic[Loaded]):
    def __init__(self, target: str) -> None:
        """`target` names the compiler, its options and the device: all else that the code depends on."""
        self._target = target
        self._cache = KernelCache()
        self._loaded: dict[str, Loaded] = {}
        self.seconds = 0.0
        self.compilations = 0

    @abstractmethod
    def _compile(self, text: str) -> bytes: ...

    @abstractmethod
    def _load(self, code: bytes) -> Loaded: ...

    def cached(self, source: Source) -> Loaded | None:
        """The code, if this or an earlier process has compiled it."""
        key = digest(self._target, source.identity)
        if key not in self._loaded and (code := self._cache.read(key)):
            self._loaded[key] = self._load(code)
        return self._loaded.get(key)

    def build(self, sources: Sequence[Source], threads: int = 1) -> list[Loaded]:
        keys = [digest(self._target, source.identity) for source in sources]
        missing = {
            key: source for key, source in zip(keys, sources, strict=True) if self.cached(source) is None
        }
        if missing:
            start = time.perf_counter()
            with ThreadPoolExecutor(threads) as pool:
                codes = (pool.map if threads > 1 else map)(
                    lambda source: self._compile(source.text()), missing.values()
                )
                for key, code in zip(missing, codes, strict=True):
                    self._cache.write(key, code)
                    self._loaded[key] = self._load(code)
            self.compilations += len(missing)
            self.seconds += time.perf_counter() - start
        return [self._loaded[key] for key in keys]
