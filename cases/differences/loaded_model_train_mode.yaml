description: A model that was saved and loaded uses the batch's statistics again in train mode.
tags: [differences]
inputs:
  x: {values: [[1], [2], [3], [4]]}
model:
  - {op: batch_norm, name: bn, init: {weight: 1, bias: 0, running_mean: 0, running_var: 1}}
phases:
  - {name: saved, steps: 1, events: [{step: 0, layers: eval}], save: {as: model}}
  - {name: loaded, mode: dygraph, steps: 1, load: {from: saved}}
