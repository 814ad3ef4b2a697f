"""A training step under torch.compile(mode="reduce-overhead")."""

import torch


def make_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 8)).cuda()
    return model, torch.compile(model, mode="reduce-overhead"), torch.randn(32, 64, device="cuda")


def make():
    model, compiled, batch = make_model()

    def step():
        model.zero_grad()
        loss = compiled(batch).square().sum()
        loss.backward()
        return [loss.item(), model[0].weight.grad.sum().item()]

    return step
