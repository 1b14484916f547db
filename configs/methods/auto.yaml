# The default: align, the mirror image, and self-training where there is a shift. It uses whatever it gets of the source.
#   mixttt test -c auto --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  objective: {class_path: SelfTraining}
  stages:
    - class_path: ShiftWindow
    - class_path: ChanceGate
    - class_path: SpectrumFilter
    - class_path: MomentAlignment
    - class_path: ClusterPooling
    - class_path: MirrorAverage
    - class_path: SelfTeacher
    - class_path: ClassOrder
  optimizer: adam
  lr: 2.0e-3
  weights: norm
  reset: never
  every: 32
  predict: before
  pool_size: 2048
