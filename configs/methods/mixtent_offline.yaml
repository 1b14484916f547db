# tent_offline, with source images mixed into the batch that gives the loss.
#   mixttt test -c mixtent_offline --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective: {class_path: Entropy}
  optimizer: adam
  lr: 1.0e-3
  weights: norm
  statistics: batch
  epochs: 5
  offline_batch_size: 256
  mixup: {test_weight: [0.95, 1.0]}
