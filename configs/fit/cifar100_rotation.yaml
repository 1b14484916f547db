# ResNet-26 with GroupNorm and a rotation head on CIFAR-100: a short recipe that one CPU core can run.
#   mixttt fit -c cifar100_rotation --data.root data --out checkpoints/cifar100_rotation
model: {backbone: resnet26, norm: group, head: rotation}
recipe: {optimizer: muon, lr: 0.02, weight_decay: 0.05, schedule: linear, small_epochs: 12, auxiliary_share: 0.375}
data: {dataset: cifar100, batch_size: 128}
trainer: {max_epochs: 18, precision: bf16-mixed}
