# SAR: sharpness-aware entropy steps on the confident images of each batch.
#   mixttt test -c sar --ckpt_path cifar10_contrastive --data.root data --data.limit 2000
method:
  objective: {class_path: ReliableEntropy}
  lr: 2.5e-4
  momentum: 0.9
  weights: norm
  depth: 0.75
  statistics: batch
  reset: never
  predict: before
data: {batch_size: 64}
