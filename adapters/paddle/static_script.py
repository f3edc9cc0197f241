"""A stage as a Paddle script in static mode. It holds one program, so its steps must be alike."""

from harness.adapter import Feed, Step, UnsupportedError, numbers
from harness.adapter.script import Lines, Script, array, repeated

from .dialects import STATIC
from .script import in_their_dtypes, optimizer_lines, settings

_NOT_WRITTEN = ("accumulate", "bfloat16", "groups", "load")


class StaticScript(Script):
    dialect = STATIC

    def lines(self) -> Lines:
        self._check()
        step, feed = self.scene.steps[-1]
        yield from ("paddle.enable_static()", *settings(self), "", "", self.source.text, "")
        if self.tensors:
            yield from ("def stored(tensor):", "    return paddle.static.global_scope().var(tensor.name).get_tensor()")
            yield from ("", "", "def assign(tensor, values):")
            yield "    dtype = np.array(stored(tensor)).dtype"
            yield "    stored(tensor).set(np.array(values, dtype).reshape(tensor.shape), executor.place)"
            yield from ("", "")
        yield from self._forward(step)
        yield from self._updates() if self.updating else self._backward(step, feed)
        yield from ("executor = paddle.static.Executor()", "executor.run(paddle.static.default_startup_program())")
        yield from (f"assign({tensor}, {numbers(value)})" for tensor, value in self.starting_values(self.graph))
        yield from repeated(list(self._run(*each, "[]")) for each in self.scene.steps[:-1])
        yield from self._last_step(step, feed)

    def _check(self) -> None:
        steps = [step for step, _ in self.scene.steps]
        used = [feature for feature in _NOT_WRITTEN if feature in self.case.features(self.stage)]
        if used or self.scene.saves:
            raise UnsupportedError(f"it needs `{used[0] if used else 'save'}` in static mode")
        if len({(step.training, step.batch_size, step.lr) for step in steps}) > 1 or steps[0].lr is not None:
            raise UnsupportedError("an event changes its static program")
        if len({(step.objective, step.trainable) for step in steps}) > len({step.objective for step in steps}):
            raise UnsupportedError("an event changes its static program")
        if len(self.stage.objectives) > 1 and not self.updating:
            raise UnsupportedError("the tensor lies inside a branch of a static program")
        kinds = ("change", "weight", "value") if self.updating else ("weight", "value", "gradient", "is_sparse")
        if self.reading and (self.reading.kind not in kinds or (self.reading.kind == "value" and self._in_branches)):
            raise UnsupportedError("a static program does not show that tensor")

    def _forward(self, step: Step) -> Lines:
        yield from in_their_dtypes(self, self.graph, self.building)
        trained = {path for each, _ in self.scene.steps for path in each.trainable}
        for path in self.stage.parameters:
            yield from (f"{tensor}.stop_gradient = True" for tensor in self.tensors[path] if path not in trained)
        specs = self.case.specs_at(step.batch_size)
        given = [(self.inputs[name], specs[name], self.case.inputs[name].requires_grad) for name in self.source.inputs]
        given += [(self.probe(path), specs[like], True) for path, like in self.source.probes.items()]
        for variable, spec, needed in given:
            yield f'{variable} = paddle.static.data("{variable}", {list(spec.shape)}, "{spec.dtype}")'
            yield from [f"{variable}.stop_gradient = False"] * needed
        yield from (f"model = {self.model(self.source)}", f"model.{'train' if step.training else 'eval'}()")
        yield from ["paddle.set_grad_enabled(False)"] * self.case.inference
        yield "outputs = []" if self._in_branches else f"outputs = {self._call()}"

    @property
    def _in_branches(self) -> bool:
        """Whether each loss is computed inside the branch that minimizes it."""
        return len(self.stage.objectives) > 1 and not self.stage.losses_outside

    def _call(self) -> str:
        return f"model({self.arguments()})"

    def _updates(self) -> Lines:
        calls = []
        for (ending, optimizer), objective in zip(self.optimizers(), self.stage.objectives, strict=False):
            yield from optimizer_lines(ending, optimizer, self.listed(optimizer.parameters), holds_clip=True)
            calls.append(f"optimizer{ending}.minimize({self.output(objective.loss)})")
        if len(calls) == 1:
            yield calls[0]
            return
        for position, call in enumerate(calls):
            yield from ("", "", f"def update{position}():")
            yield from [f"    outputs = {self._call()}"] * self._in_branches
            yield f"    {call}"
        yield from ("", "", 'turn = paddle.static.data("turn", [1], "int64")')
        yield f"paddle.static.nn.case([{', '.join(f'(turn == {each}, update{each})' for each in range(len(calls)))}])"

    def _differentiates(self, step: Step) -> bool:
        wanted = self.reading is None or self.reading.kind in ("gradient", "is_sparse")
        return wanted and not self.updating and self.stage.objectives[0].loss in self.case.needing_gradient(step)

    def _leaves(self, step: Step) -> list[str]:
        """Every variable that needs a gradient, since a kernel may be chosen by which do."""
        inputs = [self.inputs[name] for name in self.source.inputs if self.case.inputs[name].requires_grad]
        trained = [tensor for path in self.stage.parameters if path in step.trainable for tensor in self.tensors[path]]
        return [*inputs, *trained, *map(self.probe, self.source.probes)]

    def _backward(self, step: Step, feed: Feed) -> Lines:
        if self._differentiates(step):
            upstream = "" if feed.upstream is None else f", [paddle.assign({array(feed.upstream)})]"
            loss = self.output(self.stage.objectives[0].loss)
            yield f"grads = paddle.static.gradients([{loss}], [{', '.join(self._leaves(step))}]{upstream})"

    def _run(self, step: Step, feed: Feed, fetched: str) -> Lines:
        specs = self.case.specs_at(step.batch_size)
        fed = {self.inputs[name]: array(feed.inputs[name]) for name in self.source.inputs}
        for path, like in self.source.probes.items():
            fed[self.probe(path)] = f'np.zeros({list(specs[like].shape)}, "{specs[like].dtype}")'
        if len(self.stage.objectives) > 1:
            fed["turn"] = f"np.array([{step.objective}])"
        yield f"feed = {{{', '.join(f'{name!r}: {value}' for name, value in fed.items())}}}"
        yield f"fetched = executor.run(feed=feed, fetch_list={fetched})"
        optimizer = self.stage.objectives[step.objective].optimizer
        if self.updating and optimizer and optimizer.schedule:
            yield f"schedule{self.ending(step.objective)}.step()"

    def _last_step(self, step: Step, feed: Feed) -> Lines:
        if self.reading is None:
            gradients = "[grad for grad in grads if grad is not None]" if self._differentiates(step) else "[]"
            yield from self._run(step, feed, f"[*outputs, *{gradients}]")
            return
        kind, path = self.reading.kind, self.reading.path
        if kind == "value":
            yield from (*self._run(step, feed, f"[{self.output(path)}]"), "got = fetched[0]")
        elif kind in ("weight", "change"):
            weight = self.whole(path, [f"np.array(stored({tensor}))" for tensor in self.tensors[path]])
            yield from [f"before = {weight}.astype(np.float64)"] * (kind == "change")
            yield from (*self._run(step, feed, "outputs"), f"got = {weight}{' - before' * (kind == 'change')}")
        else:
            yield from self._gradient(step, feed, path, kind == "is_sparse")

    def _gradient(self, step: Step, feed: Feed, path: str, layout_only: bool) -> Lines:
        tensors, leaves = self.tensors.get(path) or [self.inputs.get(path) or self.probe(path)], self._leaves(step)
        if not self._differentiates(step) or tensors[0] not in leaves:
            raise UnsupportedError("a static program does not show that tensor")
        gradients = [f"grads[{leaves.index(tensor)}]" for tensor in tensors]
        if layout_only:
            yield f"got = np.array({gradients[0]}.is_selected_row_type())"
            return
        yield from ("got = None", f"if {gradients[0]} is not None:")
        yield from (f"    {line}" for line in self._run(step, feed, f"[{', '.join(gradients)}]"))
        yield f"    got = {self.whole(path, [f'fetched[{position}]' for position in range(len(gradients))])}"
