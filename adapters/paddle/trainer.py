"""Training in dygraph mode. `modes` says how a forward pass is run and watched."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import paddle
from paddle.base import unique_name

from harness.adapter import SAVED_LAYER, Epoch, Job, Samples, weights_of
from harness.adapter.stepping import SteppingTrainer

from . import layouts, loading, saving
from .dialects import DYGRAPH
from .layers import built_layers
from .tensors import PADDLE, as_paddle_holds
from .updates import Updater


class _AllLayers(paddle.nn.Layer):  # type: ignore[misc]
    """`DataParallel` can wrap a parameter only once, so it wraps this, which runs whichever model it is given."""

    def __init__(self, layers: Iterable[Any]) -> None:
        super().__init__()
        self.layers = paddle.nn.LayerList(layers)

    def forward(self, model: Any, *arguments: Any) -> Any:
        return model(*arguments)


class PaddleTrainer(SteppingTrainer):
    framework = PADDLE
    dialect = DYGRAPH
    updaters: list[Updater | None]

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        case, stage = job.case, job.stage
        # Under the guard, a layer gets the same names in every stage and mode.
        with unique_name.guard():
            self.layers = built_layers(job, self.held)
            for path in self.held.tensors:
                for tensor, value in self.held.parts(path, job.weights[path]):
                    tensor.set_value(as_paddle_holds(value))
            if stage.load:
                self._load_weights()
        self.updaters = [
            Updater(case, each.optimizer, objective, self.held) if each.optimizer else None
            for objective, each in enumerate(stage.objectives)
        ]
        if stage.load and stage.load.kind == "checkpoint":
            assert job.load_from
            for objective, state in paddle.load(str(job.load_from / saving.OPTIMIZERS)).items():
                self._optimizers()[objective].set_state_dict(state)
        if stage.places > 1 and stage.parameters:
            parallel = paddle.DataParallel(_AllLayers(self.layers.values()), find_unused_parameters=True)
            self.wrap = lambda model: functools.partial(parallel, model)

    def laid_out(self, tensor: Any) -> Any:
        source = layouts.input_source(self.job.case.layout, tensor.ndim).format("tensor")
        return eval(source, {"paddle": paddle, "tensor": tensor})

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        return loading.epoch(self.job, samples, order)

    def save(self, folder: Path) -> None:
        job, save = self.job, self.job.stage.save
        assert save
        if save.output:
            graph = job.saved_part(save.output)
            model, source = PADDLE.build(job, self.layers, graph, [save.output], self.dialect)
            model.eval()
            # What is frozen when it is saved could never be trained again.
            for tensor in self.held.tensors_of(job.stage.parameters):
                tensor.stop_gradient = False
            paddle.jit.save(
                model, saving.model_prefix(folder), saving.input_specs(job, source.inputs), **saving.KEEP_INPUTS
            )
            saving.name_files(folder, save)
            saving.write_paths(folder, self.held, weights_of(graph))
            return
        tensors = {tensor.name: tensor for tensor in self.held.tensors_of(self.held.tensors)}
        paddle.save(tensors, str(folder / saving.PARAMETERS))
        saving.write_paths(folder, self.held, self.held.tensors)
        if save.kind == "checkpoint":
            states = {objective: built.state_dict() for objective, built in self._optimizers().items()}
            paddle.save(states, str(folder / saving.OPTIMIZERS))

    def _optimizers(self) -> dict[int, Any]:
        return {objective: each.built for objective, each in enumerate(self.updaters) if each}

    def _load_weights(self) -> None:
        load, folder = self.job.stage.load, self.job.load_from
        assert load and folder
        if load.save.kind == "model":
            loaded = saving.LoadedModel(folder, load.save)
            values = loaded.by_saved_name
        else:
            values = paddle.load(str(folder / saving.PARAMETERS))
        if load.kind == "model":
            self.layers[SAVED_LAYER] = loaded
        for path, (names, transposed) in saving.read_paths(folder).items():
            if load.kind == "model":
                self.held.add(path, [values[name] for name in names], transposed)
            else:
                for tensor, name in zip(self.held.tensors[path], names, strict=True):
                    tensor.set_value(values[name])
