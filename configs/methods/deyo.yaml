# DeYO: entropy steps on the confident images whose prediction rests on shape.
#   mixttt test -c deyo --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective: {class_path: DeyoEntropy}
  optimizer: auto
  lr: auto
  weights: norm
  statistics: batch
  reset: never
  predict: before
data: {batch_size: 200}
