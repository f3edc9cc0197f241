description: The place of a NaN, which counts as both the largest and the smallest element.
tags: [differences]
inputs:
  x: {values: [1, .nan, 3, 0]}
model:
  - {op: argmin, name: smallest, inputs: [x]}
  - {op: argmax, name: largest, inputs: [x]}
expect:
  smallest: 1
  largest: 1
