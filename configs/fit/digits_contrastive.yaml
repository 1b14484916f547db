# The demo's ResNet-8 with BatchNorm and a projection head, on scikit-learn's digits.
#   mixttt fit -c digits_contrastive
model: {backbone: resnet8, norm: batch, head: projection}
recipe: {optimizer: muon, lr: 0.03, flip: false, class_weight: 0.9, auxiliary_weight: 0.1}
data: {dataset: digits, batch_size: 64}
trainer: {max_epochs: 6, log_every_n_steps: 5}
