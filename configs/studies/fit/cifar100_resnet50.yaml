# TTT++'s first stage: ResNet-50 on CIFAR-100, classes only. For a GPU.
#   mixttt fit -c cifar100_resnet50 --data.root data --out checkpoints/cifar100_resnet50
model: {backbone: resnet50, norm: batch, mean: [0.5071, 0.4867, 0.4408], std: [0.2675, 0.2565, 0.2761]}
recipe: {optimizer: sgd, lr: 0.2, weight_decay: 1.0e-4, schedule: cosine, augment: resized_crop}
data: {dataset: cifar100, batch_size: 256}
trainer: {max_epochs: 500}
