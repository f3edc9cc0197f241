description: A model that was saved and loaded has gradients in eval mode too.
tags: [differences]
inputs:
  x: {values: [[1, 2]]}
model:
  - {op: linear, name: fc, out_features: 1}
  - {op: sum, name: loss}
phases:
  - {name: saved, steps: 1, save: {as: model, output: fc}}
  - {name: loaded, mode: dygraph, steps: 1, events: [{step: 0, layers: eval}], load: {from: saved}}
expect:
  fc.weight.grad: [[1, 2]]
