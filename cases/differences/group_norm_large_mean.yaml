description: Adding 1000.125 to every element changes nothing.
tags: [differences]
inputs:
  x: {values: [[[1001.125, 1003.125], [1006.125, 1008.125]]]}
model:
  - {op: group_norm, name: norm, num_groups: 1, init: {weight: 1, bias: 0}}
expect:
  norm: [[[-1.299867, -0.557086], [0.557086, 1.299867]]]
