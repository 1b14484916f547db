# EATA: entropy steps on confident, diverse images, held near the source weights by a Fisher penalty.
#   mixttt test -c eata --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective: {class_path: EataEntropy}
  stages: [{class_path: FisherPenalty}]
  optimizer: auto
  lr: auto
  weights: norm
  pool_size: 2000
  statistics: batch
  reset: never
  predict: before
data: {batch_size: 200}
