# TTT: ten steps of rotation prediction on each image, from the source weights.
#   mixttt test -c ttt --ckpt_path cifar10_rotation --data.root data --data.limit 20
method:
  objective: {class_path: Rotation, init_args: {copies: 32}}
  steps: 10
  lr: 1.0e-3
  weights: encoder
  statistics: running
  reset: sample
