# What shows only in half precision, in another layout, without gradients, or in a fused optimizer.
format: 1
differences:
  - id: torch-layer-norm-gradient-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: 'layer_norm_bias_sum_in_half[dtype=bfloat16]', adapter: torch}
    tried: &torch [2.13.0, 2.14.1]
    devices: [cpu]
    op: layer_norm
    phase: backward
    variant: sum_in_half
    reason: >-
      PyTorch's layer norm adds up the gradients of its weight and bias in half precision, row by row.
      A sum of ones stops at 256 in bfloat16, and at 2,048 in float16.
  - id: torch-embedding-gradient-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: 'embedding_sum_in_half[dtype=bfloat16]', adapter: torch}
    tried: *torch
    devices: [cpu]
    op: embedding
    phase: backward
    variant: sum_in_half
    reason: PyTorch adds the gradients of a repeated id in half precision, so a frequent token gets too little.
  - id: torch-index-gradient-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: index_sum_in_half, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: [index, index_select, pad]
    phase: backward
    variant: sum_in_half
    reason: PyTorch adds the gradients of an element that is read many times in half precision.
  - id: torch-index-add-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: index_add_sum_in_half, adapter: torch}
    tried: [2.13.0]
    devices: [cpu]
    op: index_add
    phase: forward
    variant: sum_in_half
    reason: PyTorch's index_add adds the terms of a repeated index in half precision.
  - id: torch-sparse-gradient-merged-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: sparse_adagrad_sum_in_half, adapter: torch}
    tried: [2.13.0]
    devices: [cpu]
    op: adagrad
    phase: update
    variant: sum_in_half
    reason: PyTorch's Adagrad adds up the repeated rows of a sparse gradient in half precision.
  - id: torch-adaptive-avg-pool3d-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: adaptive_avg_pool_sum_in_half, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: adaptive_avg_pool3d
    phase: forward
    variant: sum_in_half
    reason: PyTorch's adaptive_avg_pool3d sums a window in half precision. In bfloat16, 512 ones average 0.5.
    link: https://github.com/pytorch/pytorch/issues/140696
  - id: torch-float16-adaptive-avg-pool3d-overflows
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: adaptive_avg_pool_overflow_in_float16, adapter: torch}
    tried: [2.13.0]
    devices: [cpu]
    op: adaptive_avg_pool3d
    phase: forward
    variant: overflow
    when: {dtype: float16}
    reason: PyTorch's adaptive_avg_pool3d keeps a window's sum in float16. An average that would fit is then infinite.
  - id: torch-pool-gradient-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: pool_gradient_sum_in_half, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: [adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool2d, avg_pool1d, avg_pool2d]
    phase: backward
    variant: sum_in_half
    reason: PyTorch's pooling adds the gradients of overlapping windows in half precision.
  - id: torch-conv-gradient-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: conv_weight_sum_in_half, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: [conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d]
    phase: backward
    variant: sum_in_half
    reason: >-
      Where oneDNN has no half-precision convolution for the processor, PyTorch adds up the weight's gradient in half
      precision, sample by sample.
  - id: torch-attention-gradient-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: attention_sum_in_half, adapter: torch}
    tried: [2.13.0]
    devices: [cpu]
    op: scaled_dot_product_attention
    phase: backward
    variant: sum_in_half
    reason: PyTorch's fused attention adds up the gradients of keys and values in half precision, block by block.
  - id: torch-recurrent-gradient-summed-in-half
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: rnn_weight_sum_in_half, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: [gru, lstm, rnn]
    phase: backward
    variant: sum_in_half
    reason: PyTorch's recurrent layers add up a weight's gradient in half precision, time step by time step.
  - id: torch-linear-bias-rounded-twice
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: linear_strided_rounded_twice, adapter: torch}
    tried: *torch
    op: linear
    phase: forward
    variant: rounded_twice
    when: {arguments: {bias: true}}
    reason: If its input is neither a matrix nor contiguous, PyTorch's linear rounds the product and then adds the bias.
  - id: torch-adaptive-avg-pool-gradient-rounded-twice
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: adaptive_avg_pool_gradient_rounded_twice, adapter: torch}
    tried: [2.13.0]
    devices: [cpu]
    op: adaptive_avg_pool2d
    phase: backward
    variant: rounded_twice
    reason: PyTorch divides the gradient of an adaptive average by a window's height, rounds it, and then divides by its width.
  - id: torch-float16-optimizer-underflows
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: adam_in_float16, adapter: torch}
    tried: *torch
    op: &adaptive [adadelta, adagrad, adam, adamax, adamw, nadam, radam, rmsprop]
    phase: update
    variant: underflow
    when: {dtype: float16}
    reason: >-
      PyTorch's adaptive optimizers work in the weight's dtype. In float16, eps and the square of a small gradient
      are 0, and the step is far too large, infinite or NaN.
  - id: torch-float16-optimizer-overflows
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: adam_large_gradient_in_float16, adapter: torch}
    tried: *torch
    op: *adaptive
    phase: update
    variant: overflow
    when: {dtype: float16}
    reason: In float16, PyTorch's adaptive optimizers square a large gradient to infinity, and the step is 0 or NaN.
  - id: torch-float16-norm-overflows
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: normalize_overflow_in_float16, adapter: torch}
    tried: *torch
    op: [cosine_similarity, normalize]
    phase: forward
    variant: overflow
    when: {dtype: float16}
    reason: PyTorch stores the norm that it divides by in float16. Above 65,504 that is infinite, and the result 0.
  - id: torch-float16-mean-loss-overflows
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: mse_loss_overflow_in_float16, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: [cross_entropy, mse_loss, nll_loss]
    phase: forward
    variant: overflow
    when: {dtype: float16}
    reason: PyTorch stores each square, or the sum of the class losses, in float16. A mean that would fit is then infinite.
  - id: torch-float16-gradient-underflows
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: normalize_gradient_in_float16, adapter: torch}
    tried: *torch
    op: [binary_cross_entropy, cosine_similarity, normalize, pairwise_distance]
    phase: backward
    variant: underflow
    when: {dtype: float16}
    reason: PyTorch's formulas for these gradients pass through numbers so small that float16 keeps few of their bits.
  - id: torch-fused-sgd-skips-half-weights
    adapters: torch*
    versions: '>=2.9,<2.14.1'
    shown_by: {case: fused_sgd_in_half, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: sgd
    phase: update
    variant: no_update
    when: {arguments: {fused: true}, dtype: &half [bfloat16, float16]}
    reason: PyTorch's fused SGD updates only those half-precision weights that are left over after the last full vector.
    link: https://github.com/pytorch/pytorch/issues/191763
  - id: torch-fused-sgd-misreads-half-momentum
    adapters: torch*
    versions: '>=2.9,<2.14.1'
    shown_by: {case: fused_sgd_momentum_in_half, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: sgd
    phase: update
    variant: undefined
    when: {arguments: {fused: true, momentum: {not: 0}}, dtype: *half}
    damages_memory: true
    reason: PyTorch's fused SGD takes the memory of a half-precision momentum buffer for float32.
    link: https://github.com/pytorch/pytorch/pull/192545
  - id: torch-fused-sgd-momentum-after-skipped-step
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: fused_sgd_after_skipped_step, adapter: torch}
    tried: *torch
    op: sgd
    phase: update
    variant: undefined
    when: {arguments: {fused: true, momentum: {not: 0}}, features: loss_scale}
    reason: If loss scaling skips its first step, PyTorch's fused SGD goes on from a momentum that was never written.
  - id: torch-channels-last-group-norm-cancels
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: group_norm_channels_last, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: group_norm
    variant: variance_from_raw_moments
    when: {min_axes: 4}
    reason: On a channels-last input, PyTorch's group norm takes the variance as E[x^2] - E[x]^2, which cancels.
  - id: torch-channels-last-group-norm-crashes
    adapters: torch*
    versions: '>=2.9,<2.14.1'
    shown_by: {case: group_norm_channels_last_data, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: group_norm
    phase: backward
    status: crash
    message: SIGSEGV
    when: {min_axes: 4, without_gradient: [x]}
    reason: PyTorch's group norm crashes in the backward pass if a channels-last input needs no gradient.
  - id: torch-instance-norm-misreads-channels-last-gradient
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: instance_norm_channels_last_gradient, adapter: torch}
    tried: *torch
    devices: [cpu]
    op: instance_norm
    phase: backward
    variant: gradient_read_in_memory_order
    when: {min_axes: 4}
    reason: With a batch of one, PyTorch's instance norm reads a channels-last gradient as if it were contiguous.
  - id: torch-compile-crop-leaves-its-buffer
    adapters: torch-compile
    versions: '>=2.9'
    shown_by: {case: inductor_crop, adapter: torch-compile}
    tried: *torch
    op: pad
    phase: forward
    variant: undefined
    when: {arguments: {mode: constant, pad: {below: 0}}, features: inference}
    damages_memory: true
    reason: >-
      Without gradients, Inductor crops the input of a matrix product in place. It allocates only the cropped size, and
      then writes and reads whole rows.
    link: https://github.com/pytorch/pytorch/issues/195582
  - id: paddle-lookup-gradient-summed-in-half
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'embedding_sum_in_half[dtype=bfloat16]', adapter: paddle}
    tried: [3.3.1]
    devices: [cpu]
    op: [embedding, index, index_select]
    phase: backward
    variant: sum_in_half
    reason: Paddle adds the gradients of a repeated id or index in half precision.
  - id: paddle-index-add-summed-in-half
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: index_add_sum_in_half, adapter: paddle}
    tried: [3.3.1]
    devices: [cpu]
    op: index_add
    phase: forward
    variant: sum_in_half
    reason: Paddle's index_add adds the terms of a repeated index in half precision.
  - id: paddle-multi-tensor-without-gradients-raises
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: momentum_foreach_all_frozen, adapter: paddle}
    tried: [3.3.1]
    status: error
    message: merged_(momentum|adam)_\(\).* got empty list
    when: {features: foreach}
    reason: With use_multi_tensor, Paddle's Momentum and Adam raise if no weight has a gradient.
