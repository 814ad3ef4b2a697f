"""How much more GPU memory a training step takes with graphs off. Needs a CUDA GPU.

    python benchmarks/graph_memory.py

A graph keeps its activations in a private pool, which stays reserved while the eager steps allocate their own.
"""

import torch

import graphprof

LAYERS, WIDTH, BATCH = 4, 2048, 16384
STEPS = 4  # torch.compile warms up, records and then replays
MIB = 1 << 20


def peak_reserved_mib(step):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(STEPS):
        step()
    return torch.cuda.max_memory_reserved() / MIB


def main():
    blocks = [
        (torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH)) for _ in range(LAYERS)
    ]
    model = torch.nn.Sequential(*(layer for block in blocks for layer in block)).to("cuda", torch.bfloat16)
    compiled = torch.compile(model, mode="reduce-overhead")
    batch = torch.randn(BATCH, WIDTH, device="cuda", dtype=torch.bfloat16)

    def step():
        model.zero_grad()
        compiled(batch).sum().backward()

    peak_reserved_mib(step)
    graphed = peak_reserved_mib(step)
    with graphprof.no_graphs():
        ungraphed = peak_reserved_mib(step)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: peak reserved memory")
    for name, mib in (("graphs on", graphed), ("graphs off", ungraphed)):
        print(f"  {name:<12}{mib:8.0f} MiB  {mib / graphed:.2f}x")


if __name__ == "__main__":
    main()
