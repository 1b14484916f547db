# Tent as the MixTTT paper runs it: passes over the whole test set, then predictions.
#   mixttt test -c tent_offline --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective: {class_path: Entropy}
  optimizer: adam
  lr: 1.0e-3
  weights: norm
  statistics: batch
  epochs: 5
  offline_batch_size: 256
