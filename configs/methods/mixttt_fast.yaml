# ttt_fast, with source images mixed into the copies.
#   mixttt test -c mixttt_fast --ckpt_path cifar10_rotation --data.root data --data.limit 100
method:
  objective: {class_path: Rotation, init_args: {copies: 8, balanced: true}}
  steps: 3
  lr: 4.0e-3
  weights: encoder
  statistics: running
  reset: sample
  average: 2
  mixup: {test_weight: [0.7, 1.0]}
