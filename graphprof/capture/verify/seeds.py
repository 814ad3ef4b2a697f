"""The global random generators, seeded for a block and then put back."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seeds the random generators for the block; None leaves them alone.

    torch is seeded only if the program has imported it.
    """
    if seed is None:
        yield
        return
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            # The generators themselves, since torch.manual_seed() would also queue a seed for a GPU not yet in use.
            generators = [
                torch.default_generator,
                *(torch.cuda.default_generators if torch.cuda.is_initialized() else ()),
            ]
            for generator in generators:
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield
