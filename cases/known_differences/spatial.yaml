format: 1
differences:
  - id: paddle-biased-running-variance
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: batch_norm_running_variance, adapter: paddle}
    op: batch_norm
    variant: biased_running_variance
    reason: Paddle's batch norm keeps the variance of the batch, not its unbiased estimate.
  - id: paddle-norm-weight-gradient-needs-bias
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: batch_norm_frozen_bias, adapter: paddle}
    devices: [cpu]
    op: [batch_norm, instance_norm]
    variant: missing_gradient
    when: {with_gradient: [weight], without_gradient: [bias]}
    reason: Paddle's batch and instance norm give the weight no gradient if the bias is frozen or absent.
  - id: paddle-static-norm-update-without-bias-raises
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: batch_norm_frozen_bias_trained, adapter: paddle-static}
    modes: [static]
    devices: [cpu]
    op: [batch_norm, instance_norm]
    status: error
    message: Tensor holds no memory
    when: {with_gradient: [weight], without_gradient: [bias]}
    reason: If a norm's bias is frozen or absent, a program's optimizer raises on the weight's empty gradient.
  - id: paddle-norm-bias-gradient-needs-weight
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: instance_norm_frozen_weight, adapter: paddle}
    devices: [cpu]
    op: [batch_norm, instance_norm]
    variant: missing_gradient
    when: {with_gradient: [bias], without_gradient: [weight]}
    reason: Paddle's batch and instance norm give the bias no gradient if the weight is frozen.
  - id: paddle-norm-weight-gradient-zero-without-bias
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: batch_norm_frozen_bias, adapter: paddle-to-static}
    modes: [to_static]
    devices: [cpu]
    op: [batch_norm, instance_norm]
    variant: zero
    when: {with_gradient: [weight], without_gradient: [bias]}
    reason: Under to_static, Paddle's batch and instance norm give the weight zeros if the bias is frozen or absent.
  - id: paddle-norm-bias-gradient-zero-without-weight
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: instance_norm_frozen_weight, adapter: paddle-to-static}
    modes: [to_static]
    devices: [cpu]
    op: [batch_norm, instance_norm]
    variant: zero
    when: {with_gradient: [bias], without_gradient: [weight]}
    reason: Under to_static, Paddle's batch and instance norm give the bias zeros if the weight is frozen.
  - id: paddle-untracked-batch-norm-gradient
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: batch_norm_untracked_eval, adapter: paddle}
    devices: [cpu]
    op: batch_norm
    variant: untracked_gradient_in_eval
    reason: >-
      With use_global_stats=False in eval mode, Paddle's batch norm computes its output from the batch's
      statistics and its gradient from the running ones.
  - id: paddle-instance-norm-first-layer-raises
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: instance_norm_input_without_gradient, adapter: paddle}
    devices: [cpu]
    op: instance_norm
    status: error
    message: X@GRAD in InstanceNormGradInferMeta
    when: {without_gradient: [x]}
    reason: Paddle's instance norm raises in its backward pass if its input needs no gradient.
  - id: paddle-layer-norm-frozen-weight
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: layer_norm_frozen_weight, adapter: paddle}
    devices: [cpu]
    op: layer_norm
    variant: frozen_weight_skipped
    reason: Paddle's layer norm leaves a frozen weight out of its input's gradient.
  - id: paddle-group-norm-without-weight
    adapters: paddle*
    versions: '>3.2.2'
    shown_by: {case: group_norm_without_weight, adapter: paddle}
    devices: [cpu]
    op: group_norm
    variant: mean_detached_without_weight
    reason: Without a weight, Paddle's group norm leaves the mean's term out of its input's gradient.
  - id: paddle-group-norm-raw-moments
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: group_norm_large_mean, adapter: paddle}
    devices: [cpu]
    op: group_norm
    variant: variance_from_raw_moments
    reason: Paddle's group norm takes the variance as E[x^2] - E[x]^2, so a large mean destroys it.
  - id: paddle-group-norm-zero-weight
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: group_norm_zero_weight, adapter: paddle}
    devices: [cpu]
    op: group_norm
    variant: standardized_from_output
    reason: >-
      Paddle's group norm divides its output by the weight to get its gradients, so a weight of 0 never moves.
  - id: paddle-normalize-epsilon-in-gradient
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: normalize_gradient_with_eps, adapter: paddle}
    op: normalize
    variant: epsilon_in_norm_gradient
    reason: Paddle's normalize also hands its epsilon to the norm, whose gradient adds it to the divisor.
  - id: paddle-same-padding-ignores-dilation
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: conv_same_padding_dilated, adapter: paddle}
    op: [conv1d, conv2d, conv3d]
    variant: same_padding_ignores_dilation
    reason: With padding 'same', Paddle's convolution sets the dilation to 1.
  - id: paddle-ceil-mode-empty-window
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: avg_pool_ceil_mode, adapter: paddle}
    op: [avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d]
    variant: ceil_mode_empty_window
    reason: >-
      With ceil_mode, Paddle's pooling keeps a last window that holds no input. Its maximum is the lowest
      float32, and its average 0 or NaN.
  - id: paddle-ceil-mode-empty-window-aborts
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: avg_pool_empty_window_into_max_pool, adapter: paddle}
    tried: [3.3.1]
    devices: [cpu]
    op: avg_pool2d
    status: crash
    message: SIGABRT|SIGSEGV
    when: {arguments: {ceil_mode: true, count_include_pad: false}}
    damages_memory: true
    reason: >-
      With ceil_mode, Paddle's average of a window that holds no input is NaN. An adaptive max pooling after it then
      writes its gradient out of bounds, and the process dies.
  - id: paddle-divisor-override-rescales
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: avg_pool_divisor_override, adapter: paddle}
    op: [avg_pool2d, avg_pool3d]
    variant: divisor_rescales_average
    reason: >-
      Paddle applies divisor_override by rescaling the average, which is wrong for a window that counts fewer
      elements than the kernel has.
  - id: paddle-max-pool-finite-start
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: max_pool_masked_window, adapter: paddle}
    devices: [cpu]
    op: [adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d, max_pool1d, max_pool2d, max_pool3d]
    variant: maximum_from_lowest_float32
    damages_memory: true
    reason: Paddle's max pooling gives the lowest float32 for a window that is all -inf.
  - id: paddle-adaptive-max-pool-stray-gradient
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: adaptive_max_pool_masked_channel, adapter: paddle}
    devices: [cpu]
    op: [adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d]
    variant: gradient_before_the_plane
    damages_memory: true
    reason: >-
      Paddle's adaptive max pooling gives a window that is all -inf the index -1, so its gradient lands in the channel
      before. In the first channel it lands outside the tensor, and the process may crash.
  - id: paddle-max-pool-drops-nan
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'nan_passed_on[after=max_pool]', adapter: paddle}
    devices: [cpu]
    op: [adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d, max_pool1d, max_pool2d, max_pool3d]
    variant: nan_dropped
    damages_memory: true
    reason: >-
      Paddle's max pooling can pass over a NaN. The adaptive kind writes the gradient of a window that holds nothing else
      out of bounds.
  - id: paddle-embedding-padding-row-zeroed
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: embedding_padding_row, adapter: paddle}
    op: embedding
    variant: padding_row_zeroed
    reason: Paddle's embedding gives zeros for the padding row, whatever is stored there.
  - id: paddle-sparse-embedding-trains-padding
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: embedding_sparse_padding_gradient, adapter: paddle}
    devices: [cpu]
    op: embedding
    variant: padding_row_trained
    when: {arguments: {sparse: true}}
    reason: The sparse gradient of Paddle's embedding includes the padding row.
  - id: paddle-interpolate-single-output
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: interpolate_to_one_element, adapter: paddle}
    devices: [cpu]
    op: interpolate
    variant: single_output_at_start
    reason: Paddle samples an axis that is resized to one element at its start, not in its middle.
  - id: paddle-interpolate-single-output-gradient
    adapters: paddle*
    versions: '>3.2.2'
    shown_by: {case: interpolate_to_one_element_gradient, adapter: paddle}
    devices: [cpu]
    op: interpolate
    variant: single_output_gradient_at_start
    when: {arguments: {mode: linear}}
    reason: >-
      Resized linearly to one element, Paddle's output is the middle of the input, but its gradient goes to
      the first element.
  - id: torch-interpolate-scale-factor-shortcut
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: interpolate_fractional_factor, adapter: torch}
    devices: [cpu]
    op: interpolate
    variant: scale_factor_shortcut
    reason: >-
      PyTorch copies an axis that keeps its size, and with nearest repeats one that doubles it, whatever the
      scale factor.
  - id: torch-interpolate-gradient-shortcut
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: interpolate_fractional_factor_gradient, adapter: torch}
    devices: [cpu]
    op: interpolate
    variant: scale_factor_shortcut_in_gradient
    reason: >-
      With a factor such as 1.1 or 2.2 that keeps or doubles a size, PyTorch's output follows the factor while
      its gradient assumes 1 or 2, so the gradient is not that of the output.
  - id: torch-compile-partial-window-gradient
    adapters: torch-compile
    versions: '>=2.9'
    shown_by: {case: avg_pool_partial_window_gradient, adapter: torch-compile}
    devices: [cpu]
    op: [avg_pool1d, avg_pool2d, avg_pool3d]
    variant: gradient_counts_whole_window
    when: {arguments: {ceil_mode: true}}
    reason: Inductor divides the gradient of a partial last window by the whole kernel size.
  - id: torch-compile-replicate-padding-raises
    adapters: torch-compile
    versions: '>=2.9'
    shown_by: {case: conv_replicate_padding_gradient, adapter: torch-compile}
    devices: [cpu]
    op: [conv2d, pad]
    status: error
    message: "Error in op: torch.ops.aten.replication_pad2d_backward"
    reason: After a convolution, Inductor expects the wrong strides for the gradient of replicated padding, and raises.
