# Spectral mixing on each image, from the source weights, then a prediction from 4 views. It needs no auxiliary head.
#   mixttt test -c spectral --ckpt_path cifar10_rotation --data.root data --data.limit 100
method:
  objective: {class_path: Spectral, init_args: {copies: 8}}
  steps: 3
  lr: 3.0e-3
  clip: 5
  depth: 0.66
  reset: sample
  average: 4
  pool_size: 2048
