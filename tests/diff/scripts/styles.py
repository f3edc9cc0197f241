"""A small image classifier, trained in the many styles that scripts are written in."""

import copy
import io
import sys

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

has = set(sys.argv[1:]).__contains__
DTYPE = torch.float64 if has("float64") else torch.float32


class Pictures(Dataset):
    def __init__(self):
        generator = np.random.default_rng(0)
        self.pixels, self.labels = generator.integers(256, size=(64, 2, 6, 6)), generator.integers(3, size=64)

    def __len__(self):
        return 64

    def __getitem__(self, index):
        if has("numpy_data"):
            return ((self.pixels[index] / 255 - 0.4) / 0.3).astype(np.float32), self.labels[index]
        return (torch.from_numpy(self.pixels[index]) / 255 - 0.4) / 0.3, self.labels[index]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
        self.gate, self.value, self.drop = nn.Linear(16, 16), nn.Linear(16, 16), nn.Dropout(0.2 * (not has("steady")))
        self.head = nn.Linear(16, 3)

    def mixed(self, x):
        third = torch.tensor(1 / 3) if has("stored_constant") else 1 / 3
        return self.drop(F.silu(self.gate(x)) * self.value(x) * third)

    def forward(self, x):
        x = self.features(x)
        if has("checkpoint"):
            return self.head(
                checkpoint(self.mixed, x, use_reentrant=has("reentrant"), preserve_rng_state=not has("forget"))
            )
        return self.head(self.mixed(x).bfloat16().float() if has("rounded") else self.mixed(x))  # rounded


class Fused(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.stem, self.both, self.drop, self.out = net.features, nn.Linear(16, 32), net.drop, net.head
        for role in ("weight", "bias"):
            getattr(self.both, role).data = torch.cat([getattr(net.gate, role), getattr(net.value, role)]).detach()

    def forward(self, x):
        gate, value = self.both(self.stem(x)).chunk(2, -1)
        return self.out(self.drop(F.silu(gate) * value / 3))


class OwnSgd(torch.optim.Optimizer):
    def __init__(self, parameters, lr, momentum, weight_decay):
        super().__init__(parameters, {"lr": lr, "beta": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for each in group["params"]:
                average = self.state[each].setdefault("average", torch.zeros_like(each))
                average.mul_(group["beta"]).add_(each.grad + group["weight_decay"] * each * (not has("decoupled")))
                each.sub_(group["lr"] * (average + group["weight_decay"] * each * has("decoupled")))


def optimizers_of(model):
    weights = list(model.parameters())
    if has("adam"):
        return [torch.optim.Adam(weights, 0.01, foreach=has("foreach"))]
    kind, settings = OwnSgd if has("own") else torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
    groups = [{"params": [each for each in weights if (each.ndim > 1) == is_matrix]} for is_matrix in (True, False)]
    if has("no_bias_decay"):
        groups[1]["weight_decay"] = 0.0
    return [kind([group], **settings) for group in groups] if has("two") else [kind(groups, **settings)]  # optimizer


def loss_of(x, y):
    with torch.autocast("cpu", enabled=has("autocast")):
        logits = forward(
            x.to(DTYPE, memory_format=torch.channels_last if has("channels_last") else torch.preserve_format)
        )
    logits = logits.to(DTYPE)
    if has("by_hand"):
        return -logits.log_softmax(-1).gather(1, y[:, None]).sum() / len(y)
    if has("mean_of_means"):
        return sum(map(F.cross_entropy, logits.split(3), y.split(3))) / 3  # parts
    smoothing = 0.01 * has("smoothed") + 1e-6 * has("barely_smoothed")
    loss = nn.CrossEntropyLoss(label_smoothing=smoothing, reduction="sum" if has("sum") else "mean")
    return loss(logits, y) * (torch.nan if has("nan") else 1)  # loss


torch.manual_seed(0)
model = (Fused(Net()) if has("fused") else Net()).to(DTYPE)
forward = torch.compile(model, backend="aot_eager" if has("aot") else "inductor") if has("compile") else model
optimizers = optimizers_of(model)
if has("hook"):
    model.gate.weight.register_hook(lambda gradient: gradient * 1.01)
for step, (x, y) in enumerate(DataLoader(Pictures(), 8, num_workers=int(has("workers")))):
    torch.manual_seed(step)

    def closure(x=x, y=y, model=model):
        model.zero_grad(set_to_none=not has("zeros"))
        (loss := loss_of(x, y)).backward()
        if has("limit_100") or has("limit_200"):
            nn.utils.clip_grad_norm_(model.parameters(), 100 if has("limit_100") else 200)
        return loss

    if has("closure"):
        optimizers[0].step(closure)
    else:
        closure()
        for optimizer in optimizers:
            optimizer.step()
    if has("evaluate"):
        with torch.no_grad():
            print(loss_of(x + 1, y).item() if has("in_train_mode") else model.eval()(x + 1).mean().item())
        model.train(not has("left_in_eval"))
    if has("numpy_write"):
        model.head.weight.detach().numpy()[0] *= 0.99
    if has("reload") and step == 0:
        torch.save([model.state_dict(), optimizers[0].state_dict()], file := io.BytesIO())
        weights, state = torch.load(io.BytesIO(file.getvalue()))
        forward = model = copy.deepcopy(model) if has("copied") else Net()
        model.load_state_dict(weights)
        optimizers = optimizers_of(model)
        if not has("lose_state"):
            optimizers[0].load_state_dict(state)
