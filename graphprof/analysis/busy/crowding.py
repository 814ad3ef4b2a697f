"""How much of the GPU a kernel had, where kernels on other streams ran beside it."""

from math import prod

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.trace.model import Floats, Ints


def crowding(device: Device) -> Floats:
    """For each row of the device's work, how many GPUs it and the kernels beside it would fill; at least 1."""
    work, found = device.work, np.ones(len(device.work), np.float32)
    rows = np.flatnonzero(device.kernels & (work.end > work.start))
    start, end = work.start[rows], work.end[rows]
    if not (start[1:] < end[:-1]).any():
        return found
    found[rows] = np.maximum((end - start) / np.maximum(time_alone(start, end, _asked(device)[rows]), 1), 1)
    return found


def time_alone(start: Ints, end: Ints, asked: Floats) -> Floats:
    """How long each kernel would take with the GPU to itself, given the share of the GPU that each would fill."""
    edges = np.r_[start, end]
    order = np.argsort(edges, kind="stable")
    load = np.maximum(np.cumsum(np.r_[asked, -asked][order]), 1)
    served = np.zeros(len(edges))  # up to each edge
    served[order[1:]] = np.cumsum(np.diff(edges[order]) / load[:-1])
    return served[len(start) :] - served[: len(start)]


def _asked(device: Device) -> Floats:
    """The share of the GPU that each kernel would fill, at one block a multiprocessor."""
    trace, gpu = device.trace, device.trace.gpus.get(device.id)
    sizes, index = np.unique(device.work.size, return_inverse=True)
    grids = (trace.launch_dims.get(size, ((), ()))[0] for size in sizes.tolist())
    shares = np.array(
        [min(max(prod(grid), 0), gpu.sms) / gpu.sms if grid and gpu and gpu.sms else np.nan for grid in grids]
    )
    # With no grid to go by: a collective holds few multiprocessors, and most other kernels want them all.
    return np.where(np.isnan(shares[index]), ~device.collectives, shares[index])
