format: 1
differences:
  - id: paddle-sparse-adam-step-ahead
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: adam_sparse_gradient, adapter: paddle}
    devices: [cpu]
    op: adam
    modes: [dygraph]
    variant: step_count_ahead
    reason: >-
      With a sparse gradient, Paddle's dygraph Adam corrects its averages as if one more step had been made.
  - id: paddle-rmsprop-epsilon-inside-root
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: rmsprop_small_gradient, adapter: paddle}
    devices: [cpu]
    op: rmsprop
    variant: epsilon_inside_root
    reason: Paddle's RMSProp adds epsilon inside the square root, so small gradients make far smaller steps.
  - id: paddle-rmsprop-momentum-holds-rate
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: rmsprop_momentum_new_rate, adapter: paddle}
    devices: [cpu]
    op: rmsprop
    variant: momentum_holds_rate
    reason: >-
      Paddle's RMSProp multiplies by the learning rate before momentum, so a new rate takes effect slowly.
  - id: paddle-adamax-epsilon
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: adamax_small_gradient, adapter: paddle}
    devices: [cpu]
    op: adamax
    variant: epsilon_on_decayed_peak
    reason: Paddle's Adamax adds epsilon to the decayed maximum, not to the new gradient.
  - id: paddle-warm-restarts-forget-position
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: warm_restarts_resume, adapter: paddle}
    op: cosine_annealing_warm_restarts
    variant: schedule_restarted
    when: {features: [load_checkpoint]}
    reason: >-
      Paddle's CosineAnnealingWarmRestarts does not save its place in the cycle, so it starts over one step
      after a resume.
  - id: torch-adagrad-group-accumulator
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: adagrad_group_accumulator, adapter: torch}
    op: adagrad
    variant: argument:initial_accumulator_value
    when: {features: [groups]}
    reason: PyTorch's Adagrad fills every sum with the optimizer's initial_accumulator_value, and ignores a group's own.
  - id: paddle-sparse-momentum-loses-rows
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: momentum_sparse_unsorted_ids, adapter: paddle}
    devices: [cpu]
    op: sgd
    modes: [dygraph]
    variant: rows_lost
    when: {arguments: {momentum: {not: 0}}}
    reason: Paddle's Momentum loses the gradient of some rows of a sparse embedding unless the ids come in ascending order.
  - id: paddle-sparse-rmsprop-loses-rows
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: rmsprop_sparse_unsorted_ids, adapter: paddle}
    devices: [cpu]
    op: rmsprop
    modes: [dygraph]
    variant: rows_lost
    reason: Paddle's RMSProp loses the gradient of some rows of a sparse embedding unless the ids come in ascending order.
