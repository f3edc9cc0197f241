format: 1
differences:
  - id: paddle-cross-entropy-mean-counts-ignored
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cross_entropy_ignored_label, adapter: paddle}
    op: cross_entropy
    variant: mean_counts_ignored
    reason: >-
      With a negative ignore_index and no class weights, Paddle's cross-entropy divides by all positions,
      ignored ones included.
    workaround: Pass class weights of one, as `weight=paddle.ones([classes])`.
  - id: paddle-empty-mean-is-zero
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'class_loss_all_ignored[op=nll_loss]', adapter: paddle}
    devices: [cpu]
    op: [cross_entropy, nll_loss]
    variant: empty_mean_is_zero
    reason: When every label is ignored, Paddle's mean loss is 0, not NaN.
  - id: paddle-cross-entropy-stops-at-minus-64
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cross_entropy_far_logit, adapter: paddle}
    devices: [cpu]
    op: cross_entropy
    variant: stops_at_minus_64
    reason: >-
      Paddle's cross-entropy raises every logit to within 64 of the largest, so no label costs much more than
      64.
  - id: paddle-cross-entropy-weighs-positions
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cross_entropy_weighted_soft_label, adapter: paddle}
    op: cross_entropy
    variant: position_weighted
    reason: >-
      With soft or smoothed labels, Paddle weighs a position's whole loss by its mean class weight, not each
      class's term by its own.
  - id: paddle-smoothing-defeats-ignore-index
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cross_entropy_smoothed_ignored_class, adapter: paddle}
    op: cross_entropy
    variant: smoothing_defeats_ignore_index
    reason: >-
      With label smoothing and an ignore_index of 0 or more, Paddle ignores nothing, and its mean is too small
      by the number of classes.
  - id: paddle-smoothing-refuses-ignored-label
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cross_entropy_smoothed_ignored_label, adapter: paddle}
    devices: [cpu]
    op: cross_entropy
    status: error
    message: Illegal index value
    when: {arguments: {label_smoothing: {not: 0}}}
    reason: >-
      With label smoothing, Paddle makes the labels one-hot first, which raises on a negative ignored label.
  - id: paddle-cross-entropy-assumes-normalized-target
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cross_entropy_unnormalized_target, adapter: paddle}
    devices: [cpu]
    op: cross_entropy
    variant: target_assumed_normalized
    reason: >-
      Paddle's gradient is softmax(x) - target, which is not that of its own loss unless the target sums to 1.
  - id: paddle-no-target-gradient
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: bce_target_gradient_at_zero, adapter: paddle}
    op: [binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, kl_div]
    variant: missing_gradient
    phase: backward
    when: {with_gradient: [target]}
    reason: Paddle's cross-entropies and KL divergence pass no gradient to their target.
  - id: paddle-zero-target-gradient
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'loss_target_gradient[loss=binary]', adapter: paddle-to-static}
    modes: [static, to_static]
    op: [binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, kl_div]
    variant: zero
    phase: backward
    when: {with_gradient: [target]}
    reason: In a program, Paddle's cross-entropies and KL divergence give their target a gradient of zero.
  - id: paddle-nll-loss-writes-out-of-bounds
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: nll_loss_ignored_pixels, adapter: paddle}
    devices: [cpu]
    op: nll_loss
    status: crash
    message: SIGSEGV|SIGABRT
    when: {arguments: {reduction: {not: none}}, ignored_labels: true}
    damages_memory: true
    reason: >-
      When it takes a sum or a mean, Paddle's NLL loss writes past its one-element output for each ignored label.
      That corrupts memory, and a large batch crashes.
  - id: paddle-bce-gradient-at-zero
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: bce_logit_of_zero, adapter: paddle}
    devices: [cpu]
    op: binary_cross_entropy_with_logits
    variant: gradient_low_at_zero
    reason: Without pos_weight, Paddle's gradient at a logit of exactly 0 is -0.5 - target, not 0.5 - target.
  - id: paddle-kl-div-negative-target
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: kl_div_negative_target, adapter: paddle}
    devices: [cpu]
    op: kl_div
    variant: negative_target_is_zero
    reason: Paddle's KL divergence counts a negative target as 0, where the logarithm is undefined.
  - id: paddle-soft-margin-overflows
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: soft_margin_far_logit, adapter: paddle}
    op: soft_margin_loss
    variant: exponential_overflows
    reason: >-
      Paddle's soft margin loss is infinite once -target * x passes 88.7 (709.8 in float64), and its gradient is NaN.
  - id: paddle-margin-ranking-scalar
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: margin_ranking_scalars, adapter: paddle}
    op: margin_ranking_loss
    variant: scalar_becomes_vector
    reason: Paddle adds the margin as a tensor of shape [1], so the unreduced loss of scalars is not a scalar.
  - id: paddle-hinge-embedding-scalar
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: hinge_embedding_scalars, adapter: paddle}
    op: hinge_embedding_loss
    variant: scalar_becomes_vector
    reason: Paddle's hinge embedding loss picks from a zero of shape [1], so the unreduced loss of scalars is not a scalar.
  - id: paddle-cosine-epsilon-on-product
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cosine_similarity_small_vectors, adapter: paddle}
    op: cosine_similarity
    variant: epsilon_on_product
    reason: >-
      Paddle floors the product of the two norms at eps, not each norm, so vectors shorter than sqrt(eps) seem
      less similar.
  - id: torch-soft-margin-overflows
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: soft_margin_far_logit, adapter: torch}
    op: soft_margin_loss
    variant: exponential_overflows
    reason: >-
      PyTorch's soft margin loss is infinite once -target * x passes 88.7 (709.8 in float64), and its gradient is NaN.
  - id: torch-bce-target-gradient-unfloored
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: bce_target_gradient_at_zero, adapter: torch}
    op: binary_cross_entropy
    variant: target_gradient_unfloored
    reason: >-
      PyTorch floors the logarithms at -100 in the loss but not in the target's gradient, which is infinite at
      a probability of 0 or 1.
  - id: torch-cosine-floored-norm-has-gradient
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: cosine_similarity_floored_norm, adapter: torch}
    op: cosine_similarity
    variant: floored_norm_has_gradient
    reason: >-
      PyTorch floors a norm at eps out of autograd's sight, so below eps its gradient is not that of its own
      output.
  - id: torch-bce-floor-in-float32
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: bce_floor_in_float64, adapter: torch}
    op: binary_cross_entropy
    variant: floor_in_float32
    when: {dtype: float64}
    reason: PyTorch keeps the gradient's floor of 1e-12 in float32, which shows in the ninth digit of a float64 run.
  - id: paddle-labels-smoothed-in-float32
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: cross_entropy_smoothed_soft_label, adapter: paddle}
    op: cross_entropy
    variant: labels_smoothed_in_float32
    when: {dtype: float64}
    reason: Paddle smooths labels with float32 constants, which shows in the eighth digit of a float64 run.
  - id: torch-nll-loss-needs-contiguous-map
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: nll_loss_transposed_map, adapter: torch}
    devices: [cpu]
    op: nll_loss
    status: error
    message: grad_input must be contiguous
    when: {min_axes: 4}
    reason: PyTorch's NLL loss raises in its backward pass on a map of scores that has been transposed.
  - id: torch-bce-infinite-logit
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: bce_masked_logit, adapter: torch}
    op: binary_cross_entropy_with_logits
    variant: nan_at_infinity
    reason: PyTorch's binary cross-entropy of an infinite logit can be NaN, even where the target agrees and the loss is 0.
  - id: torch-bce-refuses-nan
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: bce_nan_probability, adapter: torch}
    devices: [cpu]
    op: binary_cross_entropy
    status: error
    message: all elements of input should be between 0 and 1
    reason: PyTorch's binary cross-entropy raises on a NaN, or any other input outside 0 to 1, where other losses go on.
  - id: paddle-bce-refuses-nan
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: bce_nan_probability, adapter: paddle}
    devices: [cpu]
    op: binary_cross_entropy
    status: error
    message: Illegal input, input must be (greater|less) than
    reason: Paddle's binary cross-entropy raises on a NaN, or any other input outside 0 to 1, where other losses go on.
