# ResNet-50 with GroupNorm and a rotation head on CIFAR-100, by the TTT paper's recipe. For a GPU.
#   mixttt fit -c cifar100_resnet50_ttt --data.root data --out checkpoints/cifar100_resnet50_ttt
model: {backbone: resnet50, norm: group, head: rotation}
recipe: {optimizer: sgd, lr: 0.1, weight_decay: 5.0e-4, schedule: steps, milestones: [75, 125], rotations: 4}
data: {dataset: cifar100, batch_size: 128}
trainer: {max_epochs: 150}
