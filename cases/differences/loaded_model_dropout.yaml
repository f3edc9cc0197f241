description: A model that was saved and loaded drops elements again in train mode.
tags: [differences]
inputs:
  x: {shape: [4, 4]}
model:
  - {op: linear, name: fc, out_features: 4}
  - {op: dropout, name: dropped, p: 0.5}
phases:
  - {name: saved, steps: 1, save: {as: model}}
  - {name: loaded, mode: dygraph, steps: 1, load: {from: saved}}
