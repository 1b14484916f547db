# ttt with fewer steps and fewer, balanced rotations. It predicts from the image and its mirror image.
#   mixttt test -c ttt_fast --ckpt_path cifar10_rotation --data.root data --data.limit 100
method:
  objective: {class_path: Rotation, init_args: {copies: 8, balanced: true}}
  steps: 3
  lr: 4.0e-3
  weights: encoder
  statistics: running
  reset: sample
  average: 2
