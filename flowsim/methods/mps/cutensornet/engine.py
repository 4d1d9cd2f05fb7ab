"""The MPS engine with cuTensorNet's split in place of the native one."""

from collections.abc import Hashable, Sequence

import numpy as np

from flowsim.devices.cuquantum import require_nvidia
from flowsim.devices.device import Array, Device
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Reals
from flowsim.methods.mps.algebra.workspace import WorkspaceRequest, aligned
from flowsim.methods.mps.cutensornet.binding import GateSplit, full_rank
from flowsim.methods.mps.engine import MpsEngine, open_algebra
from flowsim.methods.mps.factoring import Bases, cut_bases, svd_bases
from flowsim.methods.mps.layer import Batch, Pair, Shape, Splitter
from flowsim.methods.mps.options import SVD_DRIVERS
from flowsim.methods.mps.truncation import Rule
from flowsim.methods.runner import Settings
from flowsim.records.settings import COMPLEX_TYPE

_POLAR_FROM_SIDE = 128
"""From this side on `auto` takes gesvdp, which is then the fastest driver."""


class CuTensorNetSplitter(Splitter):
    """Splits one pair at a time. The sweeps, and gates on more sites, keep the native factoring."""

    def __init__(self, device: Device, settings: Settings) -> None:
        self._gate_split, self._choice = GateSplit(SVD_DRIVERS["cuda"]), settings.options.svd
        self._libraries = device.ledger.claim("the cuTensorNet library", sizes.CUTENSORNET_BYTES)
        super().__init__(open_algebra(device), "auto", COMPLEX_TYPE[settings.precision])

    def close(self) -> None:
        self._gate_split.close()
        self._libraries.release()
        super().close()

    def _most_lanes(self, side: int) -> int:
        return 1

    def _group(self, pair: Pair) -> Hashable:
        return pair.site

    def _batch(self, pairs: Sequence[Pair]) -> Batch:
        shape = pairs[0].shape
        buffer_bytes = sizes.temporary_bytes(1, *shape) + self._request(shape).device
        return Batch(pairs, shape, aligned(buffer_bytes), 0)

    def _driver(self, shape: Shape) -> str:
        if self._choice != "auto":
            return str(self._choice)
        return "gesvdp" if full_rank(shape) >= _POLAR_FROM_SIDE else "gesvd"

    def _request(self, shape: Shape) -> WorkspaceRequest:
        driver, problem_bytes = self._driver(shape), 4 * shape[0] * shape[2] * sizes.WIDE_BYTES
        return self.algebra.workspace.request(
            (driver, *shape), problem_bytes, lambda: self._gate_split.request(shape, driver)
        )

    def _bases(
        self, tensors: list[Array], values: list[Reals], batch: Batch, gated: Array, rule: Rule
    ) -> Bases:
        """A driver that does not converge leaves the pair to the native drivers."""
        pair, algebra = batch.pairs[0], self.algebra
        rows = algebra.empty((1, full_rank(pair.shape), 2 * pair.shape[2]))
        try:
            with algebra.workspace.scope():
                squares = self._singular_values(tensors, values, pair, rows)[None] ** 2
            return cut_bases(rows, squares, np.array([pair.rank]), rule)
        except np.linalg.LinAlgError:
            weighted = algebra.copied(gated, values[pair.site][:, None, None]).reshape(1, -1, rows.shape[2])
            return svd_bases(algebra, weighted, rows, np.array([pair.rank]), rule, "gesvd")

    def _singular_values(self, tensors: list[Array], values: list[Reals], pair: Pair, rows: Array) -> Reals:
        algebra, (site, gate, shape) = self.algebra, pair
        left, rank, request = shape[0], full_rank(shape), self._request(shape)
        singular = algebra.empty((rank,), np.float64)
        weighted = algebra.copied(tensors[site], values[site][:, None, None])
        inputs = [weighted, algebra.widened(tensors[site + 1]), algebra.upload(gate)]
        arrays = [*inputs, algebra.empty((2 * left, rank)), singular, rows]
        buffer, stream = (
            algebra.empty((request.device,), np.uint8),
            algebra.device.xp.cuda.get_current_stream(),
        )
        with algebra.workspace.borrowed(request.host, algebra.device.host_ledger):
            bond = self._gate_split.run(shape, self._driver(shape), arrays, buffer, request.host, stream)
        return np.asarray(algebra.device.to_host(singular[:bond]), np.float64)


def open_engine(settings: Settings, device: Device) -> MpsEngine:
    require_nvidia(device)
    return MpsEngine(settings, CuTensorNetSplitter(device, settings))
