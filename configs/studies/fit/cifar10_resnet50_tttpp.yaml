# TTT++'s second stage on CIFAR-10: joint training with the projection head. For a GPU.
#   mixttt fit -c cifar10_resnet50_tttpp --data.root data --out checkpoints/cifar10_resnet50_tttpp \
#     --init_from checkpoints/cifar10_resnet50/model.ckpt
model: {backbone: resnet50, norm: batch, head: projection, mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
recipe:
  {optimizer: sgd, lr: 1.0, weight_decay: 1.0e-4, schedule: cosine, augment: simclr,
   class_weight: 0.9, auxiliary_weight: 0.1}
data: {dataset: cifar10, batch_size: 256}
trainer: {max_epochs: 500}
