# ResNet-26 with GroupNorm and a rotation head on CIFAR-10: a short recipe that one CPU core can run.
#   mixttt fit -c cifar10_rotation --data.root data
model: {backbone: resnet26, norm: group, head: rotation}
recipe: {optimizer: muon, lr: 0.02, weight_decay: 0.05, schedule: linear, small_epochs: 12, auxiliary_share: 0.375}
data: {dataset: cifar10, batch_size: 128}
trainer: {max_epochs: 18, precision: bf16-mixed}
