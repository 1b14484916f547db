# tttpp, with source images mixed into the second view.
#   mixttt test -c mixtttpp --ckpt_path cifar10_contrastive --data.root data --data.limit 1000 --method.lr 0.0005
# The rate of tttpp is the authors', for ResNet-50. It is too high for the shipped ResNet-26.
base: tttpp
method:
  mixup: {test_weight: [0.9, 1.0]}
