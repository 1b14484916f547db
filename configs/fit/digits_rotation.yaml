# The demo's ResNet-8 with GroupNorm and a rotation head, on scikit-learn's digits.
#   mixttt fit -c digits_rotation
model: {backbone: resnet8, norm: group, head: rotation}
recipe: {optimizer: muon, lr: 0.03, flip: false}
data: {dataset: digits, batch_size: 64}
trainer: {max_epochs: 6, log_every_n_steps: 5}
