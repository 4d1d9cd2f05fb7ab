"""Threads that work through a layer's batches side by side."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from flowsim.devices.device import Device

Item = TypeVar("Item")


class Lanes:
    """A solver call gains little from a second core and fills little of a GPU, so each lane makes its own."""

    def __init__(self, device: Device, most: int, enter_thread: Callable[[], None] | None = None) -> None:
        self.most, self.are_busy = most, False
        self._device = device
        self._threads = ThreadPoolExecutor(most, initializer=enter_thread)

    def share(self, items: Iterable[Item], work: Callable[[int, Item], None], lanes: int) -> None:
        """Call `work` with a lane's number and an item, for each item in turn as a lane comes free."""
        if lanes == 1:
            for item in items:
                work(0, item)
            return
        queue = deque(items)
        self._device.wait()
        self.are_busy = True
        running = [self._threads.submit(self._drain, queue, work, lane) for lane in range(lanes)]
        try:
            wait(running, return_when=FIRST_EXCEPTION)
        finally:
            # After a failure or an interrupt, the lanes start nothing new.
            queue.clear()
            wait(running)
            self.are_busy = False
        for future in running:
            future.result()

    def close(self) -> None:
        self._threads.shutdown()

    def _drain(self, queue: deque[Item], work: Callable[[int, Item], None], lane: int) -> None:
        try:
            while True:
                try:
                    item = queue.popleft()
                except IndexError:
                    return
                work(lane, item)
        finally:
            self._device.wait()
