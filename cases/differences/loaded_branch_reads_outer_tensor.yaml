description: In a saved model too, the gradient of a branch can use a tensor from before the branch.
tags: [differences]
inputs:
  x: {values: [[-1, -2]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: 1, bias: 0}}
  - {op: mean, name: m}
  - {op: lt, name: negative, other: 0}
  - {op: cond, name: gate, inputs: [fc], if: negative, then: [{op: mul, inputs: [fc, fc]}]}
  - {op: sub, name: centred, inputs: [gate, m]}
  - {op: sum, name: loss}
phases:
  - {name: saved, mode: dygraph, steps: 1, save: {as: model, output: centred}}
  - {name: loaded, mode: dygraph, steps: 1, load: {from: saved}}
expect:
  fc.weight.grad: [[7, 14]]
