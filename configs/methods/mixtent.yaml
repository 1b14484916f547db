# tent, with source images mixed into the batch that gives the loss.
#   mixttt test -c mixtent --ckpt_path cifar10_contrastive --data.root data --data.limit 2000
base: tent
method:
  mixup: {test_weight: [0.95, 1.0]}
