description: Adding 3000 to every element changes nothing.
tags: [differences]
inputs:
  x: {values: [[[3001, 3003], [3006, 3008]]]}
model:
  - {op: group_norm, name: norm, num_groups: 1, init: {weight: 1, bias: 0}}
expect:
  norm: [[[-1.299867, -0.557086], [0.557086, 1.299867]]]
