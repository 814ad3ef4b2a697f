"""`main.py PROGRAM [TRACE]` prints the program's result, and knows nothing of graphprof."""

import importlib
import json
import sys

if __name__ == "__main__":
    if len(sys.argv) > 2:
        import torch
    step = importlib.import_module(sys.argv[1]).make()
    results = [step() for _ in range(4)]
    if len(sys.argv) > 2:
        with torch.profiler.profile() as profile:
            results.append(step())
        profile.export_chrome_trace(sys.argv[2])
    print(json.dumps(results[-1]))
