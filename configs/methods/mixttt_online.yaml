# ttt_online, with source images mixed into the copies.
#   mixttt test -c mixttt_online --ckpt_path cifar10_rotation --data.root data --data.limit 500
method:
  objective: {class_path: Rotation, init_args: {copies: 32}}
  steps: 1
  lr: 1.0e-3
  weights: encoder
  statistics: running
  reset: never
  every: 1
  mixup: {test_weight: [0.7, 1.0]}
