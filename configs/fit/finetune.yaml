# Fine-tunes a pretrained backbone on your class folders. Add --model.head rotation or projection for such a head.
#   mixttt fit -c finetune --data.images train_photos
model: {backbone: timm/resnet18.a1_in1k}
pretrained: true
recipe: {optimizer: adamw, lr: 1.0e-3, weight_decay: 0.05, schedule: linear}
data: {batch_size: 32}
trainer: {max_epochs: 5, log_every_n_steps: 5}
