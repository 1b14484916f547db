# The best of 2 trials: 31.25% error on held-out images, against 31.25%.
method:
  objective:
    class_path: Entropy
    init_args: {}
  mixup: null
  steps: 1
  lr: 0.001
  optimizer: adam
  momentum: 0.0
  clip: null
  weights: norm
  depth: 1.0
  statistics: batch
  reset: never
  predict: before
  every: null
  epochs: 0
  offline_batch_size: 256
  guard: false
  skip_above: null
  average: 1
  pool_size: 4096
data:
  batch_size: 200
