# Online TTT: one step of rotation prediction on each image, and the weights are kept.
#   mixttt test -c ttt_online --ckpt_path cifar10_rotation --data.root data --data.limit 500
method:
  objective: {class_path: Rotation, init_args: {copies: 32}}
  steps: 1
  lr: 1.0e-3
  weights: encoder
  statistics: running
  reset: never
  every: 1
