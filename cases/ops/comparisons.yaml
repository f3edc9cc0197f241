description: Each comparison, with ties, choosing between two inputs. 0.1 equals 0.1 in float32 too.
tags: [ops]
inputs:
  a: {values: [[0.1, -1, 2], [0, 0.1, 3]], requires_grad: true}
  b: {values: [0.1, 0, 3], requires_grad: true}
model:
  - {op: lt, name: lt, inputs: [a, b]}
  - {op: le, name: le, inputs: [a], other: 0.1}
  - {op: gt, name: gt, inputs: [a], other: 0.1}
  - {op: ge, name: ge, inputs: [a, b]}
  - {op: eq, name: eq, inputs: [a], other: 0.1}
  - {op: ne, name: ne, inputs: [a, b]}
  - {op: where, name: smaller, inputs: [lt, a, b]}
  - {op: where, name: larger, inputs: [ge, a, b]}
  - {op: masked_fill, name: raised, inputs: [a, le], value: 5}
  - {op: masked_fill, name: lowered, inputs: [a, gt], value: -1.0e+9}
  - {op: masked_fill, name: others, inputs: [a, eq], value: 0}
  - {op: masked_fill, name: equals, inputs: [a, ne], value: 0.3}
  - {op: stack, inputs: [smaller, larger, raised, lowered, others, equals]}
expect:
  others: [[0, -1, 2], [0, 0, 3]]
