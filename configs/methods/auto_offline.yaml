# auto on an even sample of the whole folder, then a static model for every image. It runs on any number of devices.
#   mixttt test -c auto_offline --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  objective: {class_path: SelfTraining}
  stages: [{class_path: Auto}]
  optimizer: adam
  lr: 2.0e-3
  weights: norm
  sample: 2048
  predict: before
  pool_size: 2048
