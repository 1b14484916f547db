# Fresh partners and ratios against fixed ones, on CIFAR-10-C.
#   mixttt benchmark -c cifar10c_mixing --root data --out runs/cifar10c_mixing
trainer: {precision: bf16-mixed}
limit: 100
against: [mixttt]
methods:
  - {config: mixttt, ckpt_path: cifar10_rotation}
  - {config: mixttt, ckpt_path: cifar10_rotation, name: fixed_partners, method: {mixup: {partners: fixed}}}
  - {config: mixttt, ckpt_path: cifar10_rotation, name: fixed_ratio, method: {mixup: {test_weight: [0.85, 0.85]}}}
