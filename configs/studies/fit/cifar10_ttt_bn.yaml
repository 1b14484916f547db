# The TTT paper's recipe with BatchNorm. For a GPU.
#   mixttt fit -c cifar10_ttt_bn --data.root data --out checkpoints/cifar10_ttt_bn
model: {backbone: resnet26, norm: batch, head: rotation}
recipe: {optimizer: sgd, lr: 0.1, weight_decay: 5.0e-4, schedule: steps, milestones: [50, 65], rotations: 4}
data: {dataset: cifar10, batch_size: 128}
trainer: {max_epochs: 75}
