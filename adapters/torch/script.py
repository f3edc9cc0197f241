"""A stage as a PyTorch script."""

from typing import ClassVar

from harness.adapter import HostArray, Optimizer, Scene, UnsupportedError, all_nodes
from harness.adapter.ops import Recurrent
from harness.adapter.script import Lines, SteppingScript
from harness.adapter.source import Dialect
from harness.adapter.table import literal

from . import layouts
from .dialects import EAGER, EXPORTED
from .optimizers import clip_source, optimizer_source, scaler_source, schedule_source

_SHORT = {"bfloat16": "bf16", "float16": "fp16"}


def _replacing(variable: str, source: str) -> Lines:
    if (expression := source.format(variable)) != variable:
        yield f"{variable} = {expression}"


class EagerScript(SteppingScript):
    dialect: ClassVar[Dialect] = EAGER
    to_tensor = "torch.tensor({})"
    to_numpy = "{}.detach().cpu().numpy()"
    needs_gradient: ClassVar[dict[bool, str]] = {True: "{}.requires_grad_()", False: "{}.requires_grad_(False)"}
    is_sparse = "{}.is_sparse"
    clear_gradients = "{}.zero_grad()"

    def __init__(self, scene: Scene, conversion: str = "") -> None:
        super().__init__(scene, conversion)
        if "bfloat16" in self.case.half_dtypes:
            self.to_numpy = "to_numpy({})"

    def opening(self) -> Lines:
        if self.case.dtype != "float32":
            yield f"torch.set_default_dtype(torch.{self.case.dtype})"
        if self.job.device != "cpu":
            yield f'torch.set_default_device("{self.job.device}")'
            yield f"torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {self.case.tf32}"
            yield "torch.backends.cudnn.deterministic = True"
            for dtype in sorted(self.case.half_dtypes):
                yield f"torch.backends.cuda.matmul.allow_{_SHORT[dtype]}_reduced_precision_reduction = False"
            if any(isinstance(node.op, Recurrent) for node in all_nodes(self.case.model)):
                yield "torch.nn.RNNBase.train = lambda self, mode=True: self  # cuDNN has no gradient in eval mode."
        if self.tensors and not self.stage.load:
            yield from ("", "", "def assign(tensor, values):")
            yield "    tensor.data.copy_(torch.tensor(values, dtype=tensor.dtype))"
        if "bfloat16" in self.case.half_dtypes and self.reading:
            yield from ("", "", "def to_numpy(tensor):")
            yield "    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()"

    def tensor(self, value: HostArray) -> str:
        return super().tensor(value) + ".bfloat16()" * (value.dtype.name == "bfloat16")

    def assigning(self, tensor: str, value: HostArray) -> Lines:
        if value.dtype.name != self.case.dtype:
            yield f"{tensor}.data = {tensor}.data.to(torch.{value.dtype.name})"
        yield from super().assigning(tensor, value)
        yield from _replacing(f"{tensor}.data", layouts.weight_source(self.case.layout, value.ndim))

    def laying_out(self, variable: str, value: HostArray) -> Lines:
        return _replacing(variable, layouts.input_source(self.case.layout, value.ndim))

    def forward_context(self) -> str:
        contexts = ["torch.no_grad()"] * self.case.inference
        if self.case.autocast:
            contexts.append(f'torch.autocast("{self.job.device}", torch.{self.case.autocast})')
        return ", ".join(contexts)

    def scaled(self, ending: str, optimizer: Optimizer | None, loss: str) -> str:
        return f"scaler{ending}.scale({loss})" if optimizer and optimizer.loss_scale else loss

    def stepping(self, ending: str, optimizer: Optimizer) -> Lines:
        if optimizer.loss_scale:
            yield from (f"scaler{ending}.step(optimizer{ending})", f"scaler{ending}.update()")
        else:
            yield from super().stepping(ending, optimizer)

    def making(self, ending: str, optimizer: Optimizer) -> Lines:
        groups = []
        for group in optimizer.groups:
            own = [f", {name!r}: {literal(value)}" for name, value in group.rule.differences(optimizer.rule).items()]
            groups.append(f"{{'params': {self.listed(group.parameters)}{''.join(own)}}}")
        made = optimizer_source(optimizer.rule).format(parameters=f"[{', '.join(groups)}]", lr=optimizer.rule.lr)
        yield f"optimizer{ending} = {made}"
        if optimizer.schedule:
            yield f"schedule{ending} = {schedule_source(optimizer.schedule).format(optimizer=f'optimizer{ending}')}"
        if optimizer.loss_scale:
            yield f"scaler{ending} = {scaler_source(optimizer, self.job.device)}"

    def before_update(self, ending: str, optimizer: Optimizer, lr: float | None) -> Lines:
        for position, group in enumerate(optimizer.groups if lr is not None else ()):
            yield f"optimizer{ending}.param_groups[{position}]['lr'] = {optimizer.base_rate(group, lr)!r}"
        if optimizer.clip:
            yield from [f"scaler{ending}.unscale_(optimizer{ending})"] * bool(optimizer.loss_scale)
            yield clip_source(optimizer.clip).format(parameters=self.listed(optimizer.parameters))

    def dense(self, gradient: str) -> str:
        return self.to_numpy.format(f"{gradient}.to_dense()")

    def state(self, ending: str, optimizer: Optimizer, tensor: str, name: str) -> str:
        return f"optimizer{ending}.state[{tensor}][{name!r}]"

    def saving(self) -> Lines:
        assert self.stage.save
        if self.stage.save.kind == "model":
            raise UnsupportedError("it goes through a model that torch.export saved")
        parts = [*self._built(), *(self._training_state() if self.stage.save.kind == "checkpoint" else ())]
        states = ", ".join(f"{name!r}: {name}.state_dict()" for name in parts)
        yield f'torch.save({{{states}}}, f"{{folder.name}}/state.pt")'

    def loading_weights(self) -> Lines:
        yield 'state = torch.load(f"{folder.name}/state.pt")'
        yield from (f"{name}.load_state_dict(state[{name!r}])" for name in self._built())

    def loading_optimizers(self) -> Lines:
        yield from (f"{name}.load_state_dict(state[{name!r}])" for name in self._training_state())

    def _built(self) -> list[str]:
        return [self.layers[name] for name in self.source.layers]

    def _training_state(self) -> Lines:
        for ending, optimizer in self.optimizers():
            parts = {"optimizer": optimizer, "schedule": optimizer.schedule, "scaler": optimizer.loss_scale}
            yield from (f"{name}{ending}" for name, part in parts.items() if part)


class GraphScript(EagerScript):
    dialect = EXPORTED
