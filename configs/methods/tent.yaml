# Tent in one pass: an entropy step on the normalisation layers for each batch.
#   mixttt test -c tent --ckpt_path cifar10_contrastive --data.root data --data.limit 2000
method:
  objective: {class_path: Entropy}
  optimizer: adam
  lr: 1.0e-3
  weights: norm
  statistics: batch
  reset: never
  predict: before
data: {batch_size: 200}
