# The TTT paper's recipe: ResNet-26 with GroupNorm and a rotation head. For a GPU.
#   mixttt fit -c cifar10_ttt --data.root data --out checkpoints/cifar10_ttt
model: {backbone: resnet26, norm: group, head: rotation}
recipe: {optimizer: sgd, lr: 0.1, weight_decay: 5.0e-4, schedule: steps, milestones: [75, 125], rotations: 4}
data: {dataset: cifar10, batch_size: 128}
trainer: {max_epochs: 150}
