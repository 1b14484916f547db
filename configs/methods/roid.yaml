# ROID: weighted self-training, a pull back to the source weights, and a correction for the batch's classes.
#   mixttt test -c roid --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective: {class_path: RoidLoss}
  stages: [{class_path: WeightEnsemble}, {class_path: RoidPrior}]
  optimizer: auto
  lr: auto
  weights: norm
  statistics: batch
  reset: never
  predict: before
data: {batch_size: 200}
