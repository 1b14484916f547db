# CoTTA: all weights follow an averaged teacher's augmented predictions, and some return to the source's.
#   mixttt test -c cotta --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective: {class_path: CottaConsistency}
  stages: [{class_path: CottaTeacher}, {class_path: StochasticRestore}]
  optimizer: auto
  lr: auto
  weights: all
  statistics: batch
  reset: never
  predict: before
data: {batch_size: 200}
