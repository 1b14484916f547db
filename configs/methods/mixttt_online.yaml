# ttt_online, with source images mixed into the copies.
#   mixttt test -c mixttt_online --ckpt_path cifar10_rotation --data.root data --data.limit 500
base: ttt_online
method:
  mixup: {test_weight: [0.7, 1.0]}
