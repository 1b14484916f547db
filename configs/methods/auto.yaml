# The default: corrects a stream where a trial shows that this helps, and lets a transformer learn.
#   mixttt test -c auto --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  objective: {class_path: SelfTraining}
  stages: [{class_path: Auto}]
  optimizer: adam
  lr: 2.0e-3
  weights: norm
  reset: never
  predict: before
  pool_size: 2048
