# MixTTT: ttt, with source images mixed into the copies.
#   mixttt test -c mixttt --ckpt_path cifar10_rotation --data.root data --data.limit 20
base: ttt
method:
  mixup: {test_weight: [0.7, 1.0]}
