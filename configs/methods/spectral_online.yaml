# Spectral mixing on a stream. It needs no auxiliary head.
#   mixttt test -c spectral_online --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  objective: {class_path: Spectral, init_args: {copies: 32, window: 200, margin: 2}}
  every: 4
  lr: 1.2e-3
  momentum: 0.9
  clip: 5
  depth: 0.66
  reset: never
  predict: before
  guard: true
  pool_size: 2048
