# tent, with source images mixed into the batch that gives the loss.
#   mixttt test -c mixtent --ckpt_path cifar10_contrastive --data.root data --data.limit 2000
method:
  objective: {class_path: Entropy}
  optimizer: adam
  lr: 1.0e-3
  weights: norm
  statistics: batch
  reset: never
  predict: before
  mixup: {test_weight: [0.95, 1.0]}
data: {batch_size: 200}
