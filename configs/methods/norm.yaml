# BatchNorm takes each test batch's statistics, and no weight changes.
#   mixttt test -c norm --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  statistics: batch
data: {batch_size: 200}
