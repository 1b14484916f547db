# ttt_fast, with source images mixed into the copies.
#   mixttt test -c mixttt_fast --ckpt_path cifar10_rotation --data.root data --data.limit 100
base: ttt_fast
method:
  mixup: {test_weight: [0.7, 1.0]}
