# The paper's Table 1 for a CPU: ResNet-26 on part of CIFAR-10-C.
#   mixttt benchmark -c cifar10c_small --root data --out runs/cifar10c_small
trainer: {precision: bf16-mixed}
methods:
  - {config: source, ckpt_path: cifar10_contrastive, data: {limit: 2000}}
  - {config: norm, ckpt_path: cifar10_contrastive, data: {limit: 2000}}
  - {config: ttt, ckpt_path: cifar10_rotation, data: {limit: 100}}
  - {config: mixttt, ckpt_path: cifar10_rotation, data: {limit: 100}}
  - {config: tent_offline, ckpt_path: cifar10_contrastive, data: {limit: 2000}}
  - {config: mixtent_offline, ckpt_path: cifar10_contrastive, data: {limit: 2000}}
  - {config: tttpp, ckpt_path: cifar10_contrastive, method: {lr: published}, data: {limit: 2000}}
  - {config: mixtttpp, ckpt_path: cifar10_contrastive, method: {lr: published}, data: {limit: 2000}}
  # The published rate is too high for this network. The checkpoint's own was tuned on held-out images.
  - {config: tttpp, name: tttpp_tuned, ckpt_path: cifar10_contrastive, data: {limit: 2000}}
  - {config: mixtttpp, name: mixtttpp_tuned, ckpt_path: cifar10_contrastive, data: {limit: 2000}}
