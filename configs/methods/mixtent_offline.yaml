# tent_offline, with source images mixed into the batch that gives the loss.
#   mixttt test -c mixtent_offline --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
base: tent_offline
method:
  mixup: {test_weight: [0.95, 1.0]}
