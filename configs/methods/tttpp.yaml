# TTT++: contrastive and alignment passes over the whole test set, then predictions.
#   mixttt test -c tttpp --ckpt_path cifar10_contrastive --data.root data --data.limit 1000
method:
  objective:
    class_path: AlignedContrastive
    init_args: {feature_scale: 0.05, projection_scale: 0.2, queue: 1536}
  lr: auto  # The rate tuned for the checkpoint, or else the authors' 0.01, which is for ResNet-50.
  momentum: 0.9
  weights: encoder
  statistics: running
  epochs: 8
  offline_batch_size: 256
  pool_size: 8192
