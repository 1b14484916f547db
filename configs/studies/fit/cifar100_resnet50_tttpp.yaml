# TTT++'s second stage on CIFAR-100: joint training with the projection head. For a GPU.
#   mixttt fit -c cifar100_resnet50_tttpp --data.root data --out checkpoints/cifar100_resnet50_tttpp \
#     --init_from checkpoints/cifar100_resnet50/model.ckpt
model: {backbone: resnet50, norm: batch, head: projection, mean: [0.5071, 0.4867, 0.4408], std: [0.2675, 0.2565, 0.2761]}
recipe:
  {optimizer: sgd, lr: 1.0, weight_decay: 1.0e-4, schedule: cosine, augment: simclr,
   class_weight: 0.9, auxiliary_weight: 0.1}
data: {dataset: cifar100, batch_size: 256}
trainer: {max_epochs: 500}
