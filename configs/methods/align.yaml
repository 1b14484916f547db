# auto with forward passes only: an input filter and the norm layers' statistics, where a trial shows that they help.
#   mixttt test -c align --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  stages: [{class_path: Auto}]
  reset: never
  predict: before
  pool_size: 2048
