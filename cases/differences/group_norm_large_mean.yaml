description: Adding 10000 to every element changes nothing.
tags: [differences]
inputs:
  x: {values: [[[10002, 10009], [10019, 10026]]]}
model:
  - {op: group_norm, name: norm, num_groups: 1, init: {weight: 1, bias: 0}}
expect:
  norm: [[[-1.305423, -0.543926], [0.543926, 1.305423]]]
