"""A stage as a Paddle script, in dygraph mode or under `to_static`."""

from collections.abc import Callable
from typing import ClassVar

from harness.adapter import Graph, HostArray, Optimizer, Scene, UnsupportedError, weights_of
from harness.adapter.script import Lines, Script, SteppingScript
from harness.adapter.source import write_model
from harness.adapter.table import literal
from harness.adapter.tf32 import OVERRIDE

from . import layouts
from .dialects import DYGRAPH
from .layers import by_dtype
from .optimizers import STATE_NAMES, clip_object_source, clip_source, group_options, optimizer_source, schedule_source


def settings(script: Script) -> Lines:
    if script.job.device != "cpu":
        yield "import os"
        yield f'os.environ.setdefault("{OVERRIDE}", "0")' if script.case.tf32 else f'os.environ["{OVERRIDE}"] = "0"'
    if script.reading is None:
        yield "paddle.disable_signal_handler()  # It can hang once memory is corrupt."
    yield f'paddle.set_device("{"cpu" if script.job.device == "cpu" else "gpu"}")'
    if script.case.dtype != "float32":
        yield f'paddle.set_default_dtype("{script.case.dtype}")'
    if script.job.device != "cpu":
        yield 'paddle.set_flags({"FLAGS_cudnn_deterministic": True})'
    if script.stage.sorted_gradients:
        yield 'paddle.set_flags({"FLAGS_sort_sum_gradient": True})'


def in_their_dtypes(script: Script, graph: Graph, building: Callable[[Graph], Lines]) -> Lines:
    for dtype, nodes in by_dtype(script.case, graph):
        yield from [f'paddle.set_default_dtype("{dtype}")'] * (dtype != script.case.dtype)
        yield from building(nodes)
        yield from [f'paddle.set_default_dtype("{script.case.dtype}")'] * (dtype != script.case.dtype)


def optimizer_lines(ending: str, optimizer: Optimizer, parameters: str, holds_clip: bool) -> Lines:
    rate = repr(float(optimizer.rule.lr))
    if optimizer.schedule:
        yield f"schedule{ending} = {schedule_source(optimizer.schedule).format(lr=rate)}"
        rate = f"schedule{ending}"
    if optimizer.clip and holds_clip:
        parameters += f", grad_clip={clip_object_source(optimizer.clip)}"
    yield f"optimizer{ending} = {optimizer_source(optimizer.rule).format(lr=rate, parameters=parameters)}"


class DygraphScript(SteppingScript):
    dialect = DYGRAPH
    to_tensor = "paddle.to_tensor({})"
    to_numpy = "{}.numpy()"
    needs_gradient: ClassVar[dict[bool, str]] = {True: "{}.stop_gradient = False", False: "{}.stop_gradient = True"}
    is_sparse = "{}.is_selected_rows()"
    clear_gradients = "{}.clear_grad(set_to_zero=False)"

    def __init__(self, scene: Scene, conversion: str = "") -> None:
        super().__init__(scene, conversion)
        if "bfloat16" in self.case.half_dtypes:
            self.to_numpy = "to_numpy({})"

    def building(self, graph: Graph) -> Lines:
        return in_their_dtypes(self, graph, super().building)

    def tensor(self, value: HostArray) -> str:
        return super().tensor(value) + '.astype("bfloat16")' * (value.dtype.name == "bfloat16")

    def laying_out(self, variable: str, value: HostArray) -> Lines:
        if (view := layouts.input_source(self.case.layout, value.ndim).format(variable)) != variable:
            yield f"{variable} = {view}"

    def forward_context(self) -> str:
        return "paddle.no_grad()" * self.case.inference

    def opening(self) -> Lines:
        if self.stage.load:
            if self.stage.load.kind == "checkpoint":
                yield "paddle.utils.unique_name.switch()  # As in a new process, so that the saved names fit."
            return
        yield from settings(self)
        if self.tensors:
            yield from ("", "", "def assign(tensor, values):")
            yield "    tensor.set_value(paddle.to_tensor(np.reshape(values, tensor.shape)).astype(tensor.dtype))"
        if "bfloat16" in self.case.half_dtypes and self.reading:
            yield from ("", "", "def to_numpy(tensor):")
            yield '    return (tensor.astype("float32") if tensor.dtype == paddle.bfloat16 else tensor).numpy()'
        if self.sparse_tables() and self.reading and self.reading.kind == "gradient":
            if "bfloat16" in self.case.half_dtypes:
                raise UnsupportedError("it reads a sparse gradient in bfloat16")
            yield from ("", "", "def dense(grad):", "    rows = grad.value().get_selected_rows()")
            yield "    return np.eye(rows.height())[rows.rows()].T @ np.array(rows.get_tensor())"

    def making(self, ending: str, optimizer: Optimizer) -> Lines:
        parameters = self.listed(optimizer.parameters)
        if any(group.rule != optimizer.rule for group in optimizer.groups):
            groups = []
            for group in optimizer.groups:
                own = [
                    f", {name!r}: {literal(value)}" for name, value in group_options(optimizer.rule, group.rule).items()
                ]
                groups.append(f"{{'params': {self.listed(group.parameters)}{''.join(own)}}}")
            parameters = f"[{', '.join(groups)}]"
        return optimizer_lines(ending, optimizer, parameters, self._holds_clip(optimizer))

    def _holds_clip(self, optimizer: Optimizer) -> bool:
        return not self.sparse_tables().isdisjoint(optimizer.parameters)

    def before_update(self, ending: str, optimizer: Optimizer, lr: float | None) -> Lines:
        if lr is not None:
            yield f"optimizer{ending}.set_lr({lr!r})"
        if optimizer.clip and not self._holds_clip(optimizer):
            yield clip_source(optimizer.clip).format(parameters=self.listed(optimizer.parameters))

    def dense(self, gradient: str) -> str:
        return f"dense({gradient})"

    def state(self, ending: str, optimizer: Optimizer, tensor: str, name: str) -> str:
        return f"optimizer{ending}._accumulators[{STATE_NAMES[optimizer.rule.name][name]!r}][{tensor}.name]"

    def saving(self) -> Lines:
        save = self.stage.save
        assert save
        if save.output:
            yield from self._saving_model(save.output)
            return
        parts = [self.layers[name] for name in self.source.layers]
        parts += [f"optimizer{ending}" for ending, _ in self.optimizers() if save.kind == "checkpoint"]
        yield from (f'paddle.save({name}.state_dict(), f"{{folder.name}}/{name}")' for name in parts)

    def _saving_model(self, output: str) -> Lines:
        source = write_model(self.case, self.job.saved_part(output), [output], self.dialect)
        specs = []
        for name in source.inputs:
            spec, given = self.case.specs[name], self.case.inputs[name]
            shape = [None, *spec.shape[1:]] if given.batched else list(spec.shape)
            specs.append(f'paddle.static.InputSpec({shape}, "{spec.dtype}", stop_gradient={not given.requires_grad})')
        if source.text != self.source.text:
            yield from ("", "", source.text, "")
        for path in self.stage.parameters:
            if path not in self.scene.steps[-1][0].trainable:
                yield from map(self.needs_gradient[True].format, self.tensors[path])
        yield from (f"model = {self.model(source)}", "model.eval()")
        yield f'paddle.jit.save(model, f"{{folder.name}}/model", [{", ".join(specs)}], skip_prune_program=True)'

    def loading_weights(self) -> Lines:
        load = self.stage.load
        assert load
        if not load.save.output:
            for name in map(self.layers.__getitem__, self.source.layers):
                yield f'{name}.set_state_dict(paddle.load(f"{{folder.name}}/{name}"))'
            return
        if load.kind != "model":
            raise UnsupportedError("it takes parameters out of a saved model")
        yield 'loaded = paddle.jit.load(f"{folder.name}/model")'
        if paths := weights_of(self.job.saved_part(load.save.output)):
            yield "by_name = {name: getattr(loaded, new) for name, new in loaded._persistable_var_name_dict.items()}"
        for path in paths:
            self.tensors[path] = [f"by_name[{tensor}.name]" for tensor in self.tensors[path]]

    def loading_optimizers(self) -> Lines:
        for ending, _ in self.optimizers():
            yield f'optimizer{ending}.set_state_dict(paddle.load(f"{{folder.name}}/optimizer{ending}"))'


class SotScript(DygraphScript):
    def opening(self) -> Lines:
        yield "paddle.jit.sot.utils.ENV_MIN_GRAPH_SIZE.set(0)  # Or else a small model runs eagerly."
        yield from super().opening()
