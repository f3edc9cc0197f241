# Read from the frameworks' source. None was seen on a GPU, so none has `shown_by`.
format: 1
differences:
  - id: torch-cuda-float32-sixth
    adapters: torch*
    versions: '>=2.9'
    devices: [cuda]
    op: [hardsigmoid, hardswish]
    variant: float32_sixth_in_output
    when: {dtype: float64}
    reason: On CUDA, PyTorch's hardsigmoid and hardswish multiply by 1/6 as a float32, also in float64.
