description: Under each schedule, a run that is saved and resumed ends on the same bits as one that goes straight on.
tags: [optimizers]
matrix:
  schedule:
    step: {type: step, step_size: 2, gamma: 0.5}
    multi_step: {type: multi_step, milestones: [2, 5], gamma: 0.3}
    exponential: {type: exponential, gamma: 0.8}
    cosine_annealing: {type: cosine_annealing, T_max: 5, eta_min: 0.001}
    warm_restarts: {type: cosine_annealing_warm_restarts, T_0: 2, T_mult: 2, eta_min: 0.001}
    linear: {type: linear, start_factor: 0.2, end_factor: 0.9, total_iters: 5}
    polynomial: {type: polynomial, total_iters: 8, power: 2}
    one_cycle: {type: one_cycle, max_lr: 0.05, total_steps: 10, pct_start: 0.4, div_factor: 10}
inputs:
  x: {shape: [6, 4]}
  target: {shape: [6, 2]}
model:
  - {op: linear, name: hidden, out_features: 5}
  - tanh
  - {op: linear, name: head, out_features: 2}
  - {op: mse_loss, name: loss, inputs: [head, target]}
train:
  optimizer: {type: adam, lr: 0.02, schedule: $schedule}
phases:
  - {name: straight, steps: 7}
  - {name: before, steps: 3, first_batch: 0, save: {as: checkpoint}}
  - {name: resumed, steps: 4, load: {from: before}}
compare:
  - {phase: resumed, against: {phase: straight}, tensors: [parameters]}
