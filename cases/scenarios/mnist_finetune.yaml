description: >-
  Train a CNN and save it as an inference model. Fine-tune that in dygraph without its source, and again from
  its parameters alone. The two fine-tunings must agree.
tags: [scenario, nightly]
seed: 90
matrix:
  files:
    separate: null
    combined: {program: mnist.program, parameters: mnist.parameters}
inputs:
  image:
    shape: [128, 1, 28, 28]
    file: mnist/train-images-idx3-ubyte.gz
    generate: digits
    scale: 0.00784313725
    offset: -1
  label: {shape: [128], dtype: int64, file: mnist/train-labels-idx1-ubyte.gz, generate: digit_labels}
model:
  - {op: conv2d, name: conv1, out_channels: 20, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - {op: batch_norm, name: bn}
  - {op: conv2d, name: conv2, out_channels: 50, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - flatten
  - {op: linear, name: fc, out_features: 10}
  - {op: softmax, name: prediction}
  - {op: log, name: log_p}
  - {op: nll_loss, name: loss, inputs: [log_p, label]}
train:
  optimizer: {type: sgd, lr: 0.001}
phases:
  - name: pretrain
    steps: 52
    loader: {kind: generator, samples: 6656, shuffle: 100}
    save: {as: model, output: prediction, files: $files}
  - name: finetune
    mode: dygraph
    load: {from: pretrain, as: model}
    epochs: 1
    sorted_gradients: true
    loader: &fifty_one_batches {kind: generator, samples: 6600, capacity: 10, drop_last: true}
  - name: rebuilt
    load: {from: pretrain, as: parameters}
    epochs: 1
    loader: *fifty_one_batches
compare:
  - {phase: finetune, against: {phase: rebuilt}, tensors: [inputs]}
  - {phase: finetune, against: {phase: rebuilt}, tensors: [parameters, buffers], at: start}
  - {phase: finetune, against: {phase: rebuilt}, tensors: [loss], rtol: 1e-5, atol: 1e-8}
  - {phase: finetune, against: {phase: rebuilt}, tensors: [parameters], atol: 1e-5}
