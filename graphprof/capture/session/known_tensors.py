"""Finds the program's parameters, gradients and optimizer state, which were allocated before any recording."""

import contextlib
import gc
import itertools
from collections.abc import Iterator
from typing import Any

from graphprof.common.allocator import KnownTensor

MAX_TENSORS = 200_000  # the record must stay far below the reader's limit on metadata


def known_tensors(torch: Any) -> tuple[KnownTensor, ...]:
    """The known tensors on the GPUs, or in a program that uses none, on the CPU."""
    found: dict[int, KnownTensor] = {}
    for tensor, part in itertools.islice(_tensors(torch), MAX_TENSORS):
        with contextlib.suppress(Exception):  # a sparse tensor has no storage
            tensor = getattr(tensor, "_local_tensor", tensor)  # this rank's share of a DTensor
            if tensor.is_cuda == torch.cuda.is_initialized() and not isinstance(tensor, torch._subclasses.FakeTensor):
                storage, device = tensor.untyped_storage(), tensor.device.index if tensor.is_cuda else -1
                if address := storage.data_ptr():
                    found.setdefault(address, KnownTensor(device, address, storage.nbytes(), part))
    return tuple(found.values())


def _tensors(torch: Any) -> Iterator[tuple[Any, Any]]:
    for each in _instances(torch.nn.Parameter, torch.nn.Module, torch.optim.Optimizer):
        with contextlib.suppress(Exception):  # it is half built
            parameters = [each] if isinstance(each, torch.nn.Parameter) else vars(each).get("_parameters", {}).values()
            for parameter in [each for each in parameters if each is not None]:
                yield parameter, "parameter"
                if parameter.is_leaf and parameter.grad is not None:
                    yield parameter.grad, "gradient"
            for state in list(each.state.values()) if isinstance(each, torch.optim.Optimizer) else ():
                yield from ((tensor, "optimizer") for tensor in list(state.values()))


def _instances(*bases: type) -> list[Any]:
    """No Python runs while the list of all objects exists: it would break a tuple that another thread is building."""
    kinds, pending = set(), list(bases)
    while pending:
        if (kind := pending.pop()) not in kinds:
            kinds.add(kind)
            pending += type.__subclasses__(kind)
    objects, again = itertools.tee(itertools.chain.from_iterable(itertools.starmap(gc.get_objects, [()])))
    return list(itertools.compress(objects, map(set(map(id, kinds)).__contains__, map(id, map(type, again)))))
