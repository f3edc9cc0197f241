"""A stage as a PyTorch script."""

from typing import ClassVar

from harness.adapter import Optimizer, UnsupportedError, all_nodes
from harness.adapter.ops import Recurrent
from harness.adapter.script import Lines, SteppingScript
from harness.adapter.source import Dialect
from harness.adapter.table import literal

from .dialects import EAGER, EXPORTED
from .optimizers import clip_source, optimizer_source, schedule_source


class EagerScript(SteppingScript):
    dialect: ClassVar[Dialect] = EAGER
    to_tensor = "torch.tensor({})"
    to_numpy = "{}.detach().cpu().numpy()"
    needs_gradient: ClassVar[dict[bool, str]] = {True: "{}.requires_grad_()", False: "{}.requires_grad_(False)"}
    is_sparse = "{}.is_sparse"
    clear_gradients = "{}.zero_grad()"

    def opening(self) -> Lines:
        if self.case.dtype != "float32":
            yield f"torch.set_default_dtype(torch.{self.case.dtype})"
        if self.job.device != "cpu":
            yield f'torch.set_default_device("{self.job.device}")'
            yield f"torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {self.case.tf32}"
            yield "torch.backends.cudnn.deterministic = True"
            if any(isinstance(node.op, Recurrent) for node in all_nodes(self.case.model)):
                yield "torch.nn.RNNBase.train = lambda self, mode=True: self  # cuDNN has no gradient in eval mode."
        if self.tensors and not self.stage.load:
            yield from ("", "", "def assign(tensor, values):", "    tensor.data.copy_(torch.tensor(values))")

    def making(self, ending: str, optimizer: Optimizer) -> Lines:
        groups = []
        for group in optimizer.groups:
            own = [f", {name!r}: {literal(value)}" for name, value in group.rule.differences(optimizer.rule).items()]
            groups.append(f"{{'params': {self.listed(group.parameters)}{''.join(own)}}}")
        made = optimizer_source(optimizer.rule).format(parameters=f"[{', '.join(groups)}]", lr=optimizer.rule.lr)
        yield f"optimizer{ending} = {made}"
        if optimizer.schedule:
            yield f"schedule{ending} = {schedule_source(optimizer.schedule).format(optimizer=f'optimizer{ending}')}"

    def before_update(self, ending: str, optimizer: Optimizer, lr: float | None) -> Lines:
        for position, group in enumerate(optimizer.groups if lr is not None else ()):
            yield f"optimizer{ending}.param_groups[{position}]['lr'] = {optimizer.base_rate(group, lr)!r}"
        if optimizer.clip:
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
            yield from (f"optimizer{ending}", f"schedule{ending}")[: 1 + bool(optimizer.schedule)]


class GraphScript(EagerScript):
    dialect = EXPORTED
