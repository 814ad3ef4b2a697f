"""Everything that a step can reach and change, saved so that it can be put back bit for bit."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from graphprof.capture import cuda
from graphprof.capture.session.room import room_bytes
from graphprof.capture.tuning import saved, settings
from graphprof.capture.tuning.holders import Holder
from graphprof.capture.tuning.reach import Found, Reach
from graphprof.common.errors import GraphprofError

# Of the host's free memory. The rest is for the step and the compiler.
MOST_HOST_SHARE = 0.6
# Of the GPU memory that the step leaves free. A CUDA graph needs a second set of activations.
MOST_GPU_SHARE = 0.25
# Tensors and arrays outside any module or optimizer are saved up to this much, the smallest first. More is a data set.
MOST_LOOSE_BYTES = 4 * 2**30


class Snapshot:
    def __init__(self, torch: Any, own_package: str, *, may_use_gpu: bool) -> None:
        """Saves the global settings and generators. `add` saves the rest."""
        self._torch, self._reach, self._may_use_gpu = torch, Reach(torch, own_package), may_use_gpu
        self.modules: list[Any] = []
        self.optimizers: list[Any] = []
        self.own_holders: list[Holder] = []
        self._holders: list[saved.SavedHolder] = []
        self.tensors: list[saved.SavedTensor] = []
        self._unsaved: list[saved.SavedTensor] = []
        self._storages: dict[tuple[Any, int], saved.SavedStorage] = {}
        self._arrays: list[saved.SavedArray] = []
        self._gradients: list[saved.SavedGradient] = []
        self._settings = list(map(saved.SavedSetting, settings.global_settings(torch)))
        self._host_generators: list[saved.SavedSetting] = []
        self._gpu_generators: list[saved.SavedSetting] = []
        self._add_generators([*settings.host_generators(torch), *settings.gpu_generators(torch)])

    def add(self, root: object, name: str) -> None:
        """Save what `root` leads to, but for what is saved already."""
        found = self._reach.find(root, name)
        if any(self._torch.nn.parameter.is_lazy(tensor) for _, tensor in found.tensors):
            raise GraphprofError("tune() cannot put back a lazy module that has no weights yet. Run one step first")
        if other := {tensor.device.type for _, tensor in found.tensors} - {"cpu", "cuda", "meta"}:
            raise GraphprofError(f"tune() works on CUDA GPUs and CPUs, and the step has tensors on {min(other)}")
        self.modules += found.modules
        self.optimizers += found.optimizers
        self.own_holders += found.own_holders
        self._holders += map(saved.SavedHolder, found.holders)
        self._add_generators(found.generators)
        if found.tensors or found.arrays:
            cuda.synchronize()  # another stream may still be writing
            self._add_memory(found)

    def _add_generators(self, generators: list[Any]) -> None:
        for each in generators:
            on_gpu = isinstance(each, self._torch.Generator) and each.device.type == "cuda"
            chosen = self._gpu_generators if on_gpu else self._host_generators
            chosen.append(saved.SavedSetting(settings.state_of(each)))

    def _add_memory(self, found: Found) -> None:
        tensors = [saved.SavedTensor(name, tensor) for name, tensor in found.tensors]
        essential = set(map(id, itertools.chain(self.buffers(), self.optimizer_tensors())))
        storages: dict[tuple[Any, int], tuple[str, Any]] = {}
        needed = set()
        for each in tensors:
            if (storage := saved.storage_of(each.tensor)) is not None and _key(storage) not in self._storages:
                storages.setdefault(_key(storage), (each.name, storage))
                if each.tensor.requires_grad or id(each.tensor) in essential:
                    needed.add(_key(storage))
        learning = [each.tensor for each in tensors if each.tensor.is_leaf and each.tensor.requires_grad]
        size = sum(storages[key][1].nbytes() for key in needed)
        size += sum(each.numel() * each.element_size() for each in learning if each.grad is not None)
        on_gpu = self._may_use_gpu and size <= MOST_GPU_SHARE * self._free_on_gpus(storages)
        room = MOST_GPU_SHARE * self._free_on_gpus(storages) if on_gpu else MOST_HOST_SHARE * room_bytes()
        if size > room:
            raise GraphprofError(
                f"tune() needs {size / 1e9:.1f} GB of host memory to save the model and its optimizer, and can spare "
                f"{room / 1e9:.1f} GB. Tune a smaller copy of the model"
            )
        # Sizes, and not the objects, are sorted and added up, so that arrays and storages share one allowance.
        loose = [storage.nbytes() for key, (_, storage) in storages.items() if key not in needed]
        loose = sorted(loose + [array.nbytes for _, array in found.arrays])
        allowed = min(MOST_LOOSE_BYTES, MOST_HOST_SHARE * room_bytes() - size * (not on_gpu))
        totals = zip(loose, itertools.accumulate(loose), strict=True)
        too_large = next((each for each, total in totals if total > allowed), float("inf"))
        for key, (name, storage) in storages.items():
            if key in needed or storage.nbytes() < too_large:
                stays = on_gpu and (key in needed or size + sum(loose) <= room)
                self._storages[key] = saved.SavedStorage(self._torch, name, storage, stays)
        self._arrays += [saved.SavedArray(name, array) for name, array in found.arrays if array.nbytes < too_large]
        self._gradients += [saved.SavedGradient(each, on_gpu) for each in learning]
        self.tensors += tensors
        for each in tensors:
            storage = saved.storage_of(each.tensor)
            if each.tensor.is_sparse or (storage is not None and _key(storage) not in self._storages):
                self._unsaved.append(each)

    def _free_on_gpus(self, keys: Iterable[tuple[Any, int]]) -> int:
        devices = {device for device, _ in keys if device.type == "cuda"}
        return min((self._torch.cuda.mem_get_info(device)[0] for device in devices), default=0)

    def buffers(self) -> list[Any]:
        """The modules' own tensors that do not learn."""
        held = (each for module in self.modules for each in (*module._buffers.values(), *module._parameters.values()))
        return [each for each in held if each is not None and not each.requires_grad]

    def optimizer_tensors(self) -> list[Any]:
        states = (state for each in self.optimizers for state in each.state.values() if isinstance(state, dict))
        return [each for state in states for each in state.values() if isinstance(each, self._torch.Tensor)]

    @property
    def gpu_bytes(self) -> int:
        """What the copies take of the current GPU."""
        copies = [each.copy for each in self._storages.values()] + [each.copy for each in self._gradients]
        device = self._torch.device("cuda", self._torch.cuda.current_device())
        return sum(each.nbytes for each in copies if each is not None and each.device == device and not each.is_sparse)

    def restore(self) -> list[Exception]:
        """Put back all that can be, and return what went wrong."""
        # Holders go first, which frees what the steps have made since.
        parts: list[Any] = [*self._holders, *self._storages.values(), *self._arrays, *self.tensors, *self._gradients]
        parts += [*self._settings, *self._host_generators, *self._gpu_generators]
        return _run_all([cuda.synchronize, *(each.restore for each in parts), cuda.synchronize])

    def restore_values(self) -> None:
        """Put the numbers back into the memory that each tensor has now, which a captured graph goes on using."""
        cuda.synchronize()
        sources: list[Any] = [*self._storages.values(), *self._gpu_generators]
        for each in sources:
            each.restore()
        tensors: list[Any] = [*self.tensors, *self._gradients]
        for each in tensors:
            each.restore_value()
        cuda.synchronize()

    def changed_on_host(self, ignored: Iterable[Any]) -> list[str]:
        """The names of what has changed outside the GPU, but for the `ignored` tensors."""
        skipped = {_key(each.untyped_storage()) for each in ignored}
        storages = [each for key, each in self._storages.items() if key[0].type == "cpu" and key not in skipped]
        parts: list[Any] = [*self._holders, *storages, *self._arrays]
        names = [each.name for each in parts if each.has_changed()]
        names += [each.name for each in self._unsaved if each.was_written() and not each.tensor.is_cuda]
        return names + ["a random generator on the host"] * any(each.has_changed() for each in self._host_generators)

    def has_drawn(self) -> bool:
        """Whether any random number has been drawn since."""
        return any(each.has_changed() for each in (*self._host_generators, *self._gpu_generators))

    def not_restored(self) -> list[str]:
        """The names of what has changed and cannot be put back."""
        foreign = [each.name for each in self._holders if not each.holder.may_rewind and each.has_changed()]
        public = [name for name in foreign if "._" not in name]  # a library's private attribute is mostly a cache
        return [each.name for each in self._unsaved if each.was_written()] + public


def _key(storage: Any) -> tuple[Any, int]:
    return storage.device, storage._cdata


def _run_all(actions: Iterable[Callable[[], object]]) -> list[Exception]:
    errors = []
    for action in actions:
        try:
            action()
        except Exception as error:
            errors.append(error)
    return errors
