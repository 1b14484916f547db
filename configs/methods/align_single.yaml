# One image at a time, with no state: its own spectrum and statistics, and its mirror image where every class allows.
#   mixttt test -c align_single --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  stages: [{class_path: Single}, {class_path: MirrorAverage}]
  reset: sample
  pool_size: 2048
