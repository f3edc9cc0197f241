format: 1
differences:
  - id: paddle-prelu-crash
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: prelu_input_without_gradient, adapter: paddle}
    devices: [cpu]
    op: prelu
    status: crash
    message: SIGSEGV
    when: {without_gradient: [x], with_gradient: [weight]}
    reason: Paddle's PReLU crashes in its backward pass when its weight needs a gradient and its input does not.
  - id: paddle-softmax-stops-at-minus-64
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: log_softmax_far_logit, adapter: paddle}
    devices: [cpu]
    op: [log_softmax, softmax, softmin]
    variant: stops_at_minus_64
    reason: Paddle's softmax and log-softmax raise every logit to within 64 of the largest, a mask of -inf included.
  - id: paddle-softmax-drops-nan
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: softmax_nan_in_eight, adapter: paddle}
    devices: [cpu]
    op: [softmax, softmin, cross_entropy, multi_head_attention, scaled_dot_product_attention]
    variant: nan_dropped
    when: {dtype: float32}
    reason: >-
      If the length of a row is a multiple of 8, Paddle's softmax turns a row that holds a NaN into equal shares, so a
      diverged run can look healthy.
  - id: paddle-silu-gradient-overflows
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: silu_gradient_far_left, adapter: paddle}
    devices: [cpu]
    op: silu
    variant: gradient_overflows
    reason: Paddle's SiLU gradient computes x * e^-x, so in float32 it is infinite or NaN below about -84.
  - id: paddle-celu-gradient-overflows
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: celu_gradient_far_right, adapter: paddle}
    devices: [cpu]
    op: celu
    variant: gradient_overflows
    reason: Paddle's CELU gradient computes e^(x / alpha) for positive x too, and is NaN where that overflows.
  - id: paddle-hardshrink-keeps-boundary
    adapters: paddle*
    versions: '>3.1.0'
    shown_by: {case: hardshrink_at_boundary, adapter: paddle}
    devices: [cpu]
    op: hardshrink
    variant: boundary_kept
    reason: Paddle's hardshrink keeps an element that is exactly at the threshold.
  - id: paddle-hardsigmoid-slope
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: hardsigmoid_slope, adapter: paddle}
    op: hardsigmoid
    variant: slope_of_seven_digits
    reason: Paddle's hardsigmoid has the slope 0.1666667, which shows in float64.
  - id: paddle-gradient-masked-by-product
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'blocked_infinite_gradient[gate=maximum]', adapter: paddle}
    devices: [cpu]
    op: [relu, relu6, hardtanh, threshold, hardshrink, softshrink, maximum, minimum]
    variant: masked_by_product
    reason: Paddle blocks a gradient by multiplying it by zero, so sqrt(relu(x)) has a NaN gradient for negative x.
  - id: paddle-prod-gradient-at-zero
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: prod_gradient_at_zero, adapter: paddle}
    devices: [cpu]
    op: prod
    variant: gradient_by_division
    reason: Paddle's prod divides the product by each element for its gradient, which is NaN at a zero.
  - id: paddle-std-gradient-of-constant
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: std_gradient_of_constant, adapter: paddle}
    op: std
    variant: nan_at_zero
    reason: Paddle's std has a NaN gradient where all the elements are equal.
  - id: paddle-norm-gradient-epsilon
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: norm_gradient_of_tiny_vector, adapter: paddle}
    devices: [cpu]
    op: norm
    variant: epsilon_in_gradient
    reason: Paddle adds 1e-12 to the divisor of a norm's gradient, which shrinks the gradient of a tiny vector.
  - id: paddle-logsumexp-of-masked-row
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: logsumexp_of_masked_row, adapter: paddle}
    devices: [cpu]
    op: logsumexp
    variant: nan_at_infinity
    reason: Paddle's logsumexp of a row that is -inf throughout is NaN.
  - id: paddle-clip-makes-infinity-finite
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: clamp_of_infinity, adapter: paddle}
    op: clamp
    variant: infinity_clamped
    reason: Paddle's clip takes the largest finite number for a limit that is left out, so an infinity does not stay one.
  - id: paddle-matmul-gradient-across-ranks
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: matmul_gradient_across_ranks, adapter: paddle}
    devices: [cpu]
    op: matmul
    status: error
    message: Input dimension size should be equal to \d, but received dimension size is \d
    reason: Paddle's matmul raises in its backward pass when a batch of matrices is broadcast to one with more axes.
  - id: torch-hardsigmoid-float32-slope
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: hardsigmoid_slope, adapter: torch}
    op: hardsigmoid
    variant: float32_slope_in_gradient
    when: {dtype: float64}
    reason: PyTorch's hardsigmoid gradient takes 1/6 as a float32, also in float64.
  - id: torch-celu-float32-alpha
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: celu_gradient_in_float64, adapter: torch}
    op: celu
    variant: float32_alpha_in_gradient
    when: {dtype: float64}
    reason: PyTorch's CELU gradient divides by alpha as a float32, also in float64.
  - id: paddle-amax-gradient-unwritten
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: amax_gradient_five_axes, adapter: paddle}
    devices: [cpu]
    op: [amax, amin]
    variant: undefined
    phase: backward
    when: {min_axes: 5}
    reason: Over several, but not all, of five or more axes, Paddle's amax and amin never write their gradient.
  - id: torch-cond-gives-zeros-to-untaken-branch
    adapters: [torch-export, torch-compile]
    versions: '>=2.9'
    shown_by: {case: branch_not_taken_gradient, adapter: torch-export}
    variant: zero_gradient
    when: {features: [branches]}
    reason: >-
      torch.cond gives a gradient of zeros to what only the branch not taken reads. Momentum and weight decay then
      move a parameter that eager mode leaves alone.
  - id: paddle-relu-drops-nan
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'nan_passed_on[after=relu]', adapter: paddle}
    devices: [cpu]
    op: [relu, rnn, hinge_embedding_loss, margin_ranking_loss]
    variant: nan_dropped
    reason: Paddle's ReLU turns NaN into 0, also inside its RNN and its hinge losses, so a diverged run can look healthy.
  - id: torch-sign-drops-nan
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: 'nan_passed_on[after=sign]', adapter: torch}
    devices: [cpu]
    op: sign
    variant: nan_dropped
    reason: PyTorch's sign of NaN is 0.
  - id: paddle-equal-if-close
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: equal_tiny_number, adapter: paddle}
    devices: [cpu]
    op: [eq, ne]
    variant: equal_within_1e_minus_15
    reason: Paddle's == and != take numbers that are less than 1e-15 apart for equal, in float64 too.
  - id: paddle-infinity-gives-nan
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: bce_masked_logit, adapter: paddle}
    devices: [cpu]
    op: [abs, binary_cross_entropy_with_logits, hardswish, l1_loss, logsigmoid, softshrink, threshold]
    variant: nan_at_infinity
    reason: >-
      Paddle's formulas for these ops, or for their gradients, give NaN at an infinite input such as a mask's -inf, where
      the result has a value.
  - id: torch-cumprod-gradient-by-division
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: cumprod_gradient_after_underflow, adapter: torch}
    op: cumprod
    variant: gradient_by_division
    reason: >-
      PyTorch's cumprod divides the products by each element for its gradient. Once a product underflows or overflows,
      a gradient that is well in range becomes 0, infinite or NaN.
  - id: paddle-gather-smaller-index
    adapters: paddle*
    versions: '>=3.1,<3.3.0'
    shown_by: {case: gather_smaller_index, adapter: paddle}
    devices: [cpu]
    op: gather
    variant: other_axes_flattened
    reason: Paddle's take_along_axis reads the wrong elements if the index is smaller than the input along another axis.
  - id: torch-compile-remainder-rounds-its-product
    adapters: torch-compile
    versions: '>=2.9'
    shown_by: {case: remainder_of_a_large_number, adapter: torch-compile}
    tried: [2.13.0]
    devices: [cpu]
    op: remainder
    variant: product_rounded
    reason: >-
      Inductor's vector code computes x - floor(x / other) * other, where eager mode is exact. The error grows with x,
      and can be as large as the result.
  - id: torch-compile-max-loses-its-gradient
    adapters: torch-compile
    versions: '>=2.9'
    shown_by: {case: max_beside_amax, adapter: torch-compile}
    tried: [2.13.0]
    devices: [cpu]
    op: [max, min]
    phase: backward
    variant: scattered_gradient_lost
    reason: >-
      Where other reductions read the same tensor, Inductor can leave out the gradient that `max` or `min` along one axis
      scatters into it.
