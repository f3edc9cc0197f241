format: 1
differences:
  - id: paddle-recurrent-without-bias-crashes
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'recurrent_without_bias[layers=one]', adapter: paddle}
    devices: [cpu]
    op: [gru, lstm, rnn]
    status: crash
    message: SIGSEGV|SIGABRT
    when: {arguments: {bias: false}}
    reason: Paddle's recurrent layers crash when they are built without biases.
  - id: paddle-recurrent-without-bias-raises
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: 'recurrent_without_bias[layers=two]', adapter: paddle}
    op: [gru, lstm, rnn]
    status: error
    message: list assignment index out of range|Invalid dimension to be accessed|Tensor holds no memory
    when: {arguments: {bias: false}}
    reason: >-
      Paddle cannot build a recurrent layer without biases if it has two directions or several layers. With one, it
      reads the missing biases from stray memory, and raises where it does not crash.
  - id: paddle-recurrent-frozen-weight-raises
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: recurrent_frozen_weight, adapter: paddle}
    devices: [cpu]
    op: [gru, lstm, rnn]
    status: error
    message: Required tensor shall not be nullptr
    reason: Paddle's recurrent layers raise in their backward pass if any of their weights is frozen.
  - id: paddle-recurrent-eval-backward-raises
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: recurrent_eval_gradient, adapter: paddle}
    devices: [cpu]
    op: [gru, lstm, rnn]
    status: error
    message: Tensor holds no memory
    when: {training: false}
    reason: In eval mode, Paddle's recurrent layers keep nothing for the backward pass, which raises.
  - id: paddle-attention-stops-at-minus-64
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: attention_masked_value, adapter: paddle}
    devices: [cpu]
    op: [multi_head_attention, scaled_dot_product_attention]
    variant: stops_at_minus_64
    reason: >-
      Paddle's softmax raises every score to within 64 of the largest, so a masked key keeps a weight of about
      1e-28.
  - id: paddle-attention-blind-query-is-nan
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: attention_blind_query, adapter: paddle}
    devices: [cpu]
    op: [multi_head_attention, scaled_dot_product_attention]
    variant: blind_query_is_nan
    reason: Where a mask of -inf hides every key from a query, Paddle's attention gives NaN, not zeros.
  - id: paddle-attention-causal-minus-1e4
    adapters: paddle*
    versions: '>3.2.2'
    shown_by: {case: attention_causal_large_score, adapter: paddle}
    devices: [cpu]
    op: scaled_dot_product_attention
    variant: causal_adds_minus_1e4
    reason: >-
      Paddle's causal attention subtracts 1e4 from the scores of later keys, so a larger score still sees
      them.
  - id: paddle-attention-causal-raises
    adapters: paddle*
    versions: '>=3.1,<3.3.0'
    shown_by: {case: attention_causal_large_score, adapter: paddle}
    devices: [cpu]
    op: scaled_dot_product_attention
    status: error
    message: Softmax mask fuse op only supports GPU
    when: {arguments: {is_causal: true}}
    reason: Paddle's causal attention calls a fused softmax that has no kernel for the CPU, and raises.
  - id: paddle-multi-head-mask-minus-1e9
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: multi_head_all_padding, adapter: paddle}
    op: multi_head_attention
    variant: mask_adds_minus_1e9
    reason: Paddle turns a bool mask into -1e9, so a query whose keys are all hidden attends to them all.
  # In float32, adding -1e9 gives the same values, so this must follow the entry above.
  - id: paddle-attention-blind-query-averages
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: attention_blind_query_eight_keys, adapter: paddle}
    devices: [cpu]
    op: [multi_head_attention, scaled_dot_product_attention]
    variant: blind_query_averages
    when: {dtype: float32}
    reason: >-
      If the number of keys is a multiple of 8, Paddle's attention gives a query whose keys are all hidden the mean of
      the values, not zeros.
  - id: paddle-gru-closed-reset-gate
    adapters: paddle*
    versions: '>=3.1'
    shown_by: {case: gru_closed_reset_gate, adapter: paddle}
    devices: [cpu]
    op: gru
    variant: closed_reset_gate_is_nan
    reason: Paddle's GRU gives NaN gradients once a reset gate rounds to 0, which in float32 is below an input of -88.7.
  - id: torch-attention-drops-nan
    adapters: torch*
    versions: '>=2.9'
    shown_by: {case: attention_nan_query, adapter: torch}
    devices: [cpu]
    op: [multi_head_attention, scaled_dot_product_attention]
    variant: nan_dropped
    reason: PyTorch's fused attention, which takes inputs with four axes, gives zeros for a query that holds a NaN.
