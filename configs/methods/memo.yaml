# MEMO: one step on each image, to make its augmented copies agree.
#   mixttt test -c memo --ckpt_path cifar10_rotation --data.root data --data.limit 100
method:
  objective: {class_path: MarginalEntropy, init_args: {copies: 32}}
  lr: 5.0e-3
  weights: all
  statistics: prior
  reset: sample
