# ImageNet's ResNet-50 with a projection head, fine-tuned on CIFAR-10 by one CPU core. `make resnet50-cpu` runs this:
#   mixttt fit -c cifar10_finetune_contrastive --data.root data --out runs/cifar10_finetune_contrastive
model: {backbone: timm/resnet50.a1_in1k, head: projection, image_size: 64}
pretrained: true
recipe: {optimizer: adamw, lr: 2.0e-3, weight_decay: 0.05, schedule: linear, auxiliary_share: 0.25, class_weight: 0.9, auxiliary_weight: 0.1}
data: {dataset: cifar10, batch_size: 64}
trainer: {max_epochs: 1}
