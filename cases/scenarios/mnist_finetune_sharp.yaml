description: >-
  mnist_finetune with a smaller last batch in each epoch, and with eval-mode steps after the fine-tuning, so that
  a fixed batch size and wrong running statistics both show.
tags: [scenario]
seed: 90
matrix:
  files:
    separate: null
    combined: {program: mnist.program, parameters: mnist.parameters}
inputs:
  image:
    shape: [32, 1, 28, 28]
    file: mnist/train-images-idx3-ubyte.gz
    generate: digits
    scale: 0.00784313725
    offset: -1
  label: {shape: [32], dtype: int64, file: mnist/train-labels-idx1-ubyte.gz, generate: digit_labels}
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
  optimizer: {type: sgd, lr: 0.01}
phases:
  - name: pretrain
    epochs: 1
    loader: {kind: generator, samples: 110, shuffle: 100}
    save: {as: model, output: prediction, files: $files}
  - name: finetune
    mode: dygraph
    load: {from: pretrain, as: model}
    steps: 6
    sorted_gradients: true
    loader: &uneven_batches {kind: generator, samples: 107, capacity: 10}
    events: &eval_pass [{step: 4, layers: eval, lr: 0}]
  - name: rebuilt
    load: {from: pretrain, as: parameters}
    steps: 6
    loader: *uneven_batches
    events: *eval_pass
compare:
  - {phase: finetune, against: {phase: rebuilt}, tensors: [inputs], at: all}
  - {phase: finetune, against: {phase: rebuilt}, tensors: [parameters, buffers], at: start}
  - {phase: finetune, against: {phase: rebuilt}, tensors: [loss, prediction], at: all, rtol: 1e-5, atol: 1e-8}
  - {phase: finetune, against: {phase: rebuilt}, tensors: [parameters, buffers], atol: 1e-5}
