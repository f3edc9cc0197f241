description: The maximum of a window that is all -inf is -inf.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 3, 4]]]}
  mask: {values: [[[true, true, false, false]]], dtype: bool}
model:
  - {op: masked_fill, inputs: [x, mask], value: -.inf}
  - {op: max_pool1d, name: pool, kernel_size: 2}
expect:
  pool: [[[-.inf, 4]]]
