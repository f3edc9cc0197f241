"""How PyTorch spells the case key `layout`. Each expression has `{0}` for a tensor."""

_CHANNELS_LAST = {4: "torch.channels_last", 5: "torch.channels_last_3d"}


def weight_source(layout: str | None, axes: int) -> str:
    if layout == "channels_last" and axes in _CHANNELS_LAST:
        return f"{{0}}.to(memory_format={_CHANNELS_LAST[axes]})"
    return "{0}"


def input_source(layout: str | None, axes: int) -> str:
    if layout == "strided":
        return "torch.stack([{0}, torch.zeros_like({0})], -1)[..., 0]"
    return weight_source(layout, axes)
