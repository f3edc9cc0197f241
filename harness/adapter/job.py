"""What a trainer is built for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.case.feeds import has_upstream
from harness.case.model import Case
from harness.case.training import Stage, Step
from harness.graph.nodes import SAVED_LAYER, Graph, Node, SavedModel, free_inputs, needed_for
from harness.ops.arrays import HostArray
from harness.results import Phase


def _ignore(node: str | None, phase: Phase) -> None:
    pass


@dataclass(frozen=True)
class Job:
    """One stage of one case, to be run once."""

    case: Case
    stage: Stage
    device: str
    weights: Mapping[str, HostArray]
    """The values to build the model with. A stage that loads then reads its own over them."""
    recorded: bool
    """If false, run as a user would: traces need only hold `outputs`, and the inputs' gradients."""
    load_from: Path | None = None
    """The folder that `Trainer.save` was given in the stage that `stage.load` names."""
    announce: Callable[[str | None, Phase], None] = _ignore
    """Call it before a node runs, where possible, so that a crash can be placed."""

    def outputs(self, objective: int) -> tuple[str, ...]:
        """The tensors that every trace must hold: the loss first, what is carried to the next step, and the routes.

        A route, such as the indices of a top-k, may go either way at a near tie. The referee has to follow it.
        """
        routes = [item.name for item in self.graph(objective) if isinstance(item, Node) and item.op.routes]
        return tuple(dict.fromkeys([*self._results(objective), *routes]))

    def _results(self, objective: int) -> list[str]:
        carried = [given.carry for given in self.case.inputs.values() if given.carry]
        return [self.stage.objectives[objective].loss, *carried]

    def graph(self, objective: int) -> Graph:
        """What to run. In a stage that loads a model, one node of layer `SAVED_LAYER` stands for that part."""
        graph = self.case.graph_for(self.stage, objective)
        if self.stage.load is None or self.stage.load.kind != "model":
            return graph
        output = self.stage.load.save.output
        assert output
        saved = self.saved_part(output)
        rest = needed_for(graph, self._results(objective), given=[output])
        return (Node(output, SavedModel(), free_inputs(saved), SAVED_LAYER), *rest)

    def whole_graph(self) -> Graph:
        """Every node that runs at some step. One that several objectives need occurs once for each."""
        return tuple(item for objective in range(len(self.stage.objectives)) for item in self.graph(objective))

    def has_upstream(self, step: Step) -> bool:
        """Whether this step's feeds will hold a gradient for the loss. A static program must know beforehand."""
        objective = self.stage.objectives[step.objective]
        return has_upstream(objective, self.case.specs_at(step.batch_size)[objective.loss])

    def saved_part(self, output: str) -> Graph:
        """The nodes of a model that is saved pruned to `output`. It takes their `free_inputs`, in order."""
        return needed_for(self.case.model, [output])
