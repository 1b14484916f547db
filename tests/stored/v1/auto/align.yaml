# No gradients: filters the images to the source's spectrum, aligns the norm layers' inputs, and uses the stream's order.
#   mixttt test -c align --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  stages:
    - class_path: ShiftWindow
    - class_path: ChanceGate
    - class_path: SpectrumFilter
    - class_path: MomentAlignment
    - class_path: ClusterPooling
    - class_path: ClassOrder
  reset: never
  every: 32
  predict: before
  pool_size: 2048
