# ResNet-26 with BatchNorm and a projection head on CIFAR-100: a short recipe that one CPU core can run.
#   mixttt fit -c cifar100_contrastive --data.root data --out checkpoints/cifar100_contrastive
model: {backbone: resnet26, norm: batch, head: projection}
recipe:
  {optimizer: muon, lr: 0.02, weight_decay: 0.05, schedule: linear, small_epochs: 9,
   auxiliary_share: 0.25, class_weight: 0.9, auxiliary_weight: 0.1}
data: {dataset: cifar100, batch_size: 128}
trainer: {max_epochs: 14, precision: bf16-mixed}
