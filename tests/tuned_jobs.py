"""A training job with every kind of state, and a clock by which each remedy halves the step."""

import random

import numpy as np
import torch
from torch import nn

from graphprof.capture.tuning import stopwatch
from graphprof.capture.tuning.workshop import Workshop


class Job:
    def __init__(self, seed=0, optimizer=torch.optim.AdamW, device="cpu", before_each=lambda: None):
        for module in random, np.random:
            module.seed(seed)
        torch.manual_seed(seed)
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.2), nn.Flatten(), nn.Linear(64, 5)
        self.model = nn.Sequential(*layers).to(device)
        self.optimizer = optimizer(self.model.parameters(), lr=1e-2)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.99)
        self.scaler = torch.amp.GradScaler(device, growth_interval=2)
        self.generator, self.numpy = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
        self.average, self.counts, self.losses = torch.zeros((), device=device), np.zeros(3), []
        self.device, self.before_each = device, before_each

    def step(self):
        self.before_each()
        images = torch.randn(8, 3, 6, 6, generator=self.generator) + random.random() + np.random.rand()
        labels = torch.from_numpy(self.numpy.integers(5, size=8))
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(images.to(self.device)), labels.to(self.device))
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        self.average.lerp_(loss.detach().float(), 0.1)
        self.counts[len(self.losses) % 3] += 1
        self.losses.append(loss.item())

    def state(self):
        gradients = [each.grad for each in self.model.parameters()]
        parts = [each.state_dict() for each in (self.model, self.optimizer, self.scheduler, self.scaler)]
        generators = torch.get_rng_state(), self.generator.get_state(), self.numpy.bit_generator.state
        hosts = random.getstate(), np.random.get_state()
        return frozen([parts, gradients, generators, hosts, self.average, self.counts, self.losses])


def frozen(value):
    """Equal only if every bit, stride and device is."""
    if torch.is_tensor(value):
        return value.device, value.dtype, value.stride(), frozen(value.detach().cpu().numpy())
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return [frozen(each) for each in value] if isinstance(value, list | tuple) else value


def patchable():
    """All of torch that tune patches or sets."""
    owners = torch.Tensor, torch.optim.Optimizer, torch.distributions.Distribution, torch.amp.GradScaler
    functions = torch.autograd.backward, nn.functional.dropout, torch.cuda.synchronize
    hooks = len(nn.modules.module._global_forward_pre_hooks)
    modes = torch.get_float32_matmul_precision(), torch.is_autocast_enabled("cpu"), torch.is_grad_enabled()
    return [dict(vars(each)) for each in owners], functions, hooks, modes


def set_clock(monkeypatch, step_ns=lambda names: 2 ** (20 - len(names))):
    """The steps still run, but their time is given."""
    timed = Workshop._time
    monkeypatch.setattr(stopwatch, "BURSTS", 1)
    monkeypatch.setattr(Workshop, "_time", lambda shop, names: timed(shop, names)._replace(step_ns=step_ns(names)))
