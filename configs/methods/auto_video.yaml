# auto, and neighbouring frames vote. Only for streams in which one object stays in view: votes can hide an odd item.
#   mixttt test -c auto_video --ckpt_path cifar10_rotation --data.root data --data.limit 1000 --data.stream sorted
method:
  objective: {class_path: SelfTraining}
  stages: [{class_path: Auto}, {class_path: ClassOrder}]
  optimizer: adam
  lr: 2.0e-3
  weights: norm
  reset: never
  predict: before
  pool_size: 2048
