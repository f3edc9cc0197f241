format: 1
differences:
  - id: paddle-argmax-passes-over-nan
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: argmax_of_nan, adapter: paddle}
    devices: [cpu]
    op: [argmax, argmin]
    variant: nan_ignored
    reason: Paddle's argmax and argmin pass over a NaN, so the index of the largest number hides that a row is spoiled.
  - id: paddle-topk-indices-crash
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: topk_indices_as_floats, adapter: paddle}
    devices: [cpu]
    modes: [dygraph]
    op: cast
    phase: backward
    status: crash
    message: SIGSEGV
    reason: >-
      The indices of Paddle's topk claim to need a gradient. Once they are cast to floats, the backward pass reaches them
      and crashes.
