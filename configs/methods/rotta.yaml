# RoTTA: a teacher, slowly moving statistics, and updates on a bank of images balanced by class.
#   mixttt test -c rotta --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective: {class_path: RottaConsistency}
  stages: [{class_path: RottaTeacher}, {class_path: RottaBank}]
  optimizer: adam
  lr: 1.0e-3
  weights: norm
  reset: never
  predict: before
data: {batch_size: 200}
