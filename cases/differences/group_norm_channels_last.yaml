description: Adding 3000 to every element changes nothing, however the input lies in memory.
tags: [differences]
layout: channels_last
inputs:
  x: {values: [[[[3001, 3003]], [[3006, 3008]]]], requires_grad: true}
model:
  - {op: group_norm, name: norm, num_groups: 1, init: {weight: 1, bias: 4}}
expect:
  norm: [[[[2.700133, 3.442914]], [[4.557086, 5.299867]]]]
