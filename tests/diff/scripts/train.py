"""A small language model's training. Each word on the command line is a rewrite, right or wrong."""

import contextlib
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F  # noqa: N812
from torch import nn

OPTIONS = dict(word.partition("=")[::2] for word in sys.argv[1:])
has = OPTIONS.__contains__
WORDS, WIDTH, LENGTH, BATCH = 40, 16, 10, 8


def number(name, default):
    return type(default)(OPTIONS.get(name) or default)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, mask):
        q, k, v = (each.unflatten(-1, (2, -1)).transpose(1, 2) for each in self.qkv(x).chunk(3, -1))
        scale = number("scale", 1.0) * q.shape[-1] ** -0.5
        if has("eager"):
            mixed = (q @ k.mT * scale).masked_fill(~mask, -torch.inf).softmax(-1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=scale)  # attention
        return self.out(mixed.transpose(1, 2).flatten(2))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.attention, self.norm = Attention(), nn.LayerNorm(WIDTH, number("norm_eps", 1e-5))
        self.up, self.drop = nn.Linear(WIDTH, WIDTH), nn.Dropout(number("dropout", 0.0))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, ids, positions):
        mask = torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool).tril()
        if not has("attend"):
            documents = (positions == 0).cumsum(-1)
            mask = mask & (documents[:, None, :, None] == documents[:, None, None, :])
        x = self.tokens(ids) + self.positions(positions)  # embeddings
        x = self.norm(x + self.attention(x, mask))  # norm
        hidden = F.gelu(self.up(x), approximate="tanh" if has("tanh") else "none")  # gelu
        if has("halved_gradient"):
            hidden = hidden / 2 + hidden.detach() / 2
        return self.head(x + self.drop(hidden))  # head


def documents(step):
    generator = torch.Generator().manual_seed(step + number("data_seed", 0))
    lengths = torch.randint(3, LENGTH + 1, [BATCH], generator=generator).tolist()
    return [torch.randint(1, WORDS, [length + 1], generator=generator) for length in lengths]


def collated(texts):
    if has("packed"):
        parts = [(each[:-1], torch.arange(len(each) - 1), each[1:]) for each in texts]
        return [torch.cat(each)[None] for each in zip(*parts, strict=True)]
    ids = torch.stack([F.pad(each[:-1], (0, LENGTH + 1 - len(each))) for each in texts])
    labels = torch.stack([F.pad(each[1:], (0, LENGTH + 1 - len(each)), value=-100) for each in texts])
    return ids, torch.arange(LENGTH).expand(len(texts), -1), labels.roll(int(has("rolled_labels")), 0)


def train(rank=0, ranks=1):
    torch.manual_seed(number("seed", 0))
    plain = model = Model().to(torch.bfloat16 if has("bfloat16") else torch.float32)
    plain.up.requires_grad_(not has("frozen"))
    weights = list(model.parameters())
    held = [each.detach().float().requires_grad_() for each in weights] if has("masters") else weights
    optimizer = torch.optim.AdamW(held, 0.01, eps=number("eps", 1e-8), fused=has("fused") or None)  # optimizer
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 40)
    scaler = torch.amp.GradScaler("cpu", number("loss_scale", 1024.0), enabled=has("loss_scale"))
    first = skipped = 0
    if has("resume"):
        saved = torch.load(OPTIONS["resume"])
        model.load_state_dict(saved["model"])
        for master, values in zip(held, held if has("lose_masters") else saved["held"], strict=True):
            master.data.copy_(values)
        if not has("lose_optimizer"):
            optimizer.load_state_dict(saved["optimizer"] | {"param_groups": optimizer.state_dict()["param_groups"]})
        if not has("lose_schedule"):
            schedule.load_state_dict(saved["schedule"])
            optimizer.param_groups[0]["lr"] = schedule.get_last_lr()[0]
        if not has("lose_random"):
            torch.set_rng_state(saved["random"])
        first, skipped = saved["step"], saved["step"] * has("lose_position")
    if ranks > 1 and not has("by_hand"):
        if has("unsynced"):
            nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["up.weight"])
        model = nn.parallel.DistributedDataParallel(model)
    for step in range(first, number("steps", 100)):
        texts, parts = documents(step - skipped), number("accumulate", 1)
        total = sum(len(each) - 1 for each in texts)
        texts = texts[0 if has("same_data") else rank :: ranks]
        for part in range(parts):
            ids, positions, labels = collated(texts[part::parts])
            is_local = hasattr(model, "no_sync") and part < parts - 1
            with model.no_sync() if is_local else contextlib.nullcontext():
                dtype = getattr(torch, number("autocast", "bfloat16"))
                with torch.autocast("cpu", dtype, enabled=has("autocast")):
                    logits = model(ids, positions)
                loss = F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="sum")  # loss
                count = (labels >= 0).sum() * parts if has("mean_of_means") else 1 if has("late") else total / ranks
                scaler.scale(loss / count).backward()  # backward
            if has("schedule_each") and part < parts - 1:
                schedule.step()
        for weight, master in zip(weights, held, strict=True):
            if has("late"):
                weight.grad /= total
            if has("by_hand"):
                dist.all_reduce(weight.grad)  # all_reduce
                weight.grad /= 1 if has("summed") else ranks
            if has("masters"):
                master.grad = weight.grad.float()
        if has("clip") and not has("clip_scaled"):
            scaler.unscale_(optimizer)
        if has("clip_by_hand"):
            size = torch.stack([each.grad.norm() for each in held]).norm().item()
            for each in held:
                each.grad *= min(1, number("clip", 0.1) / size)
        elif has("clip"):
            nn.utils.clip_grad_norm_(held, number("clip", 0.1))  # clip
        scaler.step(optimizer)
        scaler.update()
        schedule.step()  # schedule
        if not has("uncleared"):
            model.zero_grad()
        with torch.no_grad():
            for weight, master in zip(weights, held, strict=True):
                weight.copy_(master.clamp(-1, 1) if has("clamped") else master)
        if step + 1 == number("save_at", 0):
            saved = {
                "model": plain.state_dict(),
                "optimizer": optimizer.state_dict(),
                "schedule": schedule.state_dict(),
            }
            torch.save(saved | {"held": held, "random": torch.get_rng_state(), "step": step + 1}, f"step{step + 1}.pt")
        if step + 1 == number("crash_at", 0):
            raise RuntimeError("out of luck")


if has("ranks"):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        child = os.fork()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{os.path.abspath(folder)}/ranks", rank=int(not child), world_size=2)  # noqa: PTH100
        try:
            train(int(not child), 2)
        finally:
            os.waitpid(child, 0) if child else os._exit(0)
else:
    train()
