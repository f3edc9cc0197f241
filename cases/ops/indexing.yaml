description: Slices, triangles, lookups with repeated positions, and a gate cut from its own input.
tags: [ops]
inputs:
  x: {shape: [3, 4, 5, 6], requires_grad: true}
  rows: {values: [3, 0, 3, 1], dtype: int64}
  columns: {shape: [3, 3, 8], dtype: int64, high: 6}
model:
  - {op: select, dim: 1, index: -2}
  - {op: narrow, name: lower_rows, dim: -2, start: -4, length: 4}
  - {op: index_select, inputs: [lower_rows, rows], dim: 1}
  - {op: tril, diagonal: 3}
  - {op: triu, name: band, diagonal: -1}
  - {op: gather, inputs: [band, columns], dim: -1}
  - glu
