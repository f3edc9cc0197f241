format: 1
differences:
  - id: paddle-loaded-model-stays-in-inference-mode
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: loaded_model_train_mode, adapter: paddle}
    op: batch_norm
    variant: inference_mode
    when: {features: [load_model], training: true}
    reason: A model that Paddle has saved and loaded keeps its batch norms in inference mode, even after train().
  - id: paddle-loaded-model-has-no-gradient-in-eval
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: loaded_model_eval_gradient, adapter: paddle}
    modes: [dygraph]
    variant: missing_gradient
    when: {features: [load_model], training: false}
    reason: In eval mode, a layer from jit.load runs a program without a backward pass, and says nothing.
  - id: paddle-to-static-has-no-gradient-in-eval
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: converted_eval_gradient, adapter: paddle-to-static}
    modes: [to_static]
    variant: missing_gradient
    when: {features: [events], training: false}
    reason: In eval mode, a layer under to_static runs a program without a backward pass, and says nothing.
  - id: paddle-branch-backward-loses-tensor
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: loaded_branch_reads_outer_tensor, adapter: paddle}
    modes: [dygraph, to_static]
    status: error
    message: Tensor holds no memory.*pd_op\.if
    when: {features: [branches]}
    reason: >-
      Under full-graph to_static or jit.load, the backward pass of a branch raises if it needs a tensor that was
      computed before the branch.
  - id: paddle-static-minimize-in-case-trains-nothing
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: alternate_losses_outside, adapter: paddle-static}
    modes: [static]
    variant: missing_gradient
    when: {features: [losses_outside]}
    reason: >-
      In a branch of static.nn.case, minimize finds no gradient for a loss that was built outside the branch. It
      logs a warning and trains nothing.
  - id: paddle-static-sparse-gradient-is-dense
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: embedding_gradient_stays_sparse, adapter: paddle-static}
    modes: [static, to_static]
    op: embedding
    variant: dense_gradient
    reason: In a program, Paddle gives an embedding a dense gradient even with sparse=True.
  - id: paddle-global-norm-clip-without-epsilon
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: clip_norm_small_gradient, adapter: paddle-static}
    op: clip_norm
    variant: clip_without_epsilon
    reason: >-
      ClipGradByGlobalNorm, the only clipping by norm that Paddle has for programs and for sparse gradients, does not
      add 1e-6 to the norm.
  - id: paddle-loaded-model-never-drops
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: loaded_model_dropout, adapter: paddle}
    op: dropout
    variant: dropout_mode_swapped
    when: {features: [load_model], training: true}
    reason: A model that Paddle has saved and loaded keeps its dropout in inference mode, even after train().
  - id: paddle-program-gives-zeros-to-untaken-branch
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: branch_not_taken_gradient, adapter: paddle-static}
    modes: [static, to_static]
    variant: zero_gradient
    when: {features: [branches]}
    reason: >-
      A program gives a gradient of zeros to what only the branch not taken reads. Momentum and weight decay then
      move a parameter that dygraph mode leaves alone.
  - id: paddle-static-schedule-in-case-raises
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: alternate_with_schedules, adapter: paddle-static}
    modes: [static]
    status: error
    message: The type of value is nullptr
    when: {features: [alternate, schedule]}
    reason: Paddle's executor cannot find the rate of a scheduled optimizer that minimizes inside a branch.
  - &new-program
    id: paddle-new-program-clears-gradients
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: accumulation_across_batch_sizes, adapter: paddle-to-static}
    modes: [to_static]
    variant: not_accumulated
    when: {features: [accumulate, events]}
    reason: >-
      When to_static builds another program, as it does for a new batch size, it drops the gradients that have
      accumulated so far.
  - <<: *new-program
    id: paddle-last-batch-clears-gradients
    versions: '>=3.1'
    shown_by: {case: accumulated_over_last_batch, adapter: paddle-to-static}
    when: {features: [accumulate, loader]}
