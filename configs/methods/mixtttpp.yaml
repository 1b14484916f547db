# tttpp, with source images mixed into the second view.
#   mixttt test -c mixtttpp --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
base: tttpp
method:
  mixup: {test_weight: [0.9, 1.0]}
