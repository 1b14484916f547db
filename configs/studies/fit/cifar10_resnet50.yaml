# TTT++'s first stage: ResNet-50 on CIFAR-10, classes only. For a GPU.
#   mixttt fit -c cifar10_resnet50 --data.root data --out checkpoints/cifar10_resnet50
model: {backbone: resnet50, norm: batch, mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
recipe: {optimizer: sgd, lr: 0.2, weight_decay: 1.0e-4, schedule: cosine, augment: resized_crop}
data: {dataset: cifar10, batch_size: 256}
trainer: {max_epochs: 500}
