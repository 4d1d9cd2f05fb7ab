"""Runs native code on several cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class Team:
    """The calling thread, and others that start when first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), thread_name_prefix="flowsim")

    def run(self, members: int, work: Callable[[int], None]) -> None:
        """Call `work` with each member's number, and return once all have."""
        others = [self._pool.submit(work, member) for member in range(1, members)]
        try:
            work(0)
        finally:
            # An interrupt must not free a buffer that other threads still write to.
            for other in others:
                other.result()

    def split(self, count: int, parallel: bool, work: Callable[[int, int], None]) -> None:
        """Call `work(start, stop)` on ranges that together cover `range(count)`."""
        members = min(self.threads, count) if parallel else 1
        self.run(members, lambda member: work(count * member // members, count * (member + 1) // members))

    def close(self) -> None:
        self._pool.shutdown()
