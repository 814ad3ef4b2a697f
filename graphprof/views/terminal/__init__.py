"""Results as terminal text."""

import importlib
import random

# rich draws from Python's generator as it loads, which would change how a seeded job shuffles its data.
_state = random.getstate()
importlib.import_module("rich.style")
random.setstate(_state)
