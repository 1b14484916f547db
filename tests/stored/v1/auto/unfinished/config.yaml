ckpt_path: model.ckpt
continue_from: null
data:
  batch_size: 20
  class_order: null
  class_subset: false
  concentration: 0.1
  dataset: null
  download: false
  holdout: null
  images: photos
  labels: null
  limit: null
  num_workers: 0
  pixel_range: null
  repeat: 1
  root: data
  run_length: 32
  severity: 5
  shifts: contrast
  shuffle: false
  source: null
  stream: separate
  summary: source.summary
datamodule: null
diagnose: false
health: true
method:
  average: 1
  chunk: null
  clip: null
  cuda_graph: false
  depth: 1.0
  epochs: 0
  every: 32
  guard: false
  lr: 0.002
  memory_limit: 16.0
  mixup: null
  momentum: 0.0
  objective:
    class_path: mixttt_pl.adaptation.align.learning.SelfTraining
  offline_batch_size: 256
  optimizer: adam
  pool_size: 2048
  predict: before
  reset: never
  skip_above: null
  stages:
  - class_path: mixttt_pl.adaptation.align.window.ShiftWindow
    init_args:
      change: 0.3
      outlier: 4.0
      separation: 2.0
  - class_path: mixttt_pl.adaptation.align.gate.ChanceGate
    init_args:
      caution: 2.0
      least: 0.01
      single: 1.5
  - class_path: mixttt_pl.adaptation.align.filter.SpectrumFilter
    init_args:
      limit: 8.0
      single: 0.85
      strength: 1.0
  - class_path: mixttt_pl.adaptation.align.moments.MomentAlignment
    init_args:
      follow: 1.0
      single: 0.15
  - class_path: mixttt_pl.adaptation.align.pooling.ClusterPooling
    init_args:
      margin: 1.0
  - class_path: mixttt_pl.adaptation.align.mirror.MirrorAverage
    init_args:
      agreement: 0.7
  - class_path: mixttt_pl.adaptation.align.learning.SelfTeacher
    init_args:
      decay: 0.01
      mixing: 0.0
      temperature: 0.5
  - class_path: mixttt_pl.adaptation.align.order.ClassOrder
    init_args:
      correlation: 0.15
      power: 0.7
  statistics: source
  steps: 1
  weights: norm
model:
  backbone: null
  channels: null
  classes: null
  crop_share: null
  head: null
  image_size: null
  interpolation: null
  key: null
  mean: null
  norm: null
  resize: null
  std: null
module: null
name: auto
out: unfinished
save_adapted: null
seed_everything: 0
trainer:
  accelerator: cpu
  accumulate_grad_batches: 1
  barebones: false
  benchmark: null
  callbacks: null
  check_val_every_n_epoch: 1
  default_root_dir: null
  detect_anomaly: false
  deterministic: null
  devices: 1
  enable_autolog_hparams: true
  enable_checkpointing: null
  enable_model_summary: null
  enable_progress_bar: null
  fast_dev_run: false
  gradient_clip_algorithm: null
  gradient_clip_val: null
  inference_mode: true
  limit_predict_batches: null
  limit_test_batches: null
  limit_train_batches: null
  limit_val_batches: null
  log_every_n_steps: null
  logger: false
  max_epochs: null
  max_steps: -1
  max_time: null
  min_epochs: null
  min_steps: null
  model_registry: null
  num_nodes: 1
  num_sanity_val_steps: null
  overfit_batches: 0.0
  plugins: null
  precision: null
  profiler: null
  reload_dataloaders_every_n_epochs: 0
  strategy: auto
  sync_batchnorm: false
  use_distributed_sampler: false
  val_check_interval: null
