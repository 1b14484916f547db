# The paper's Figure 1: 1,005 images of CIFAR-10-C, followed through 30 steps.
#   mixttt benchmark -c cifar10c_drift --root data --out runs/cifar10c_drift
trainer: {precision: bf16-mixed}
limit: 67
methods:
  - {config: ttt, ckpt_path: cifar10_rotation, method: {steps: 30}, diagnose: true}
  - {config: mixttt, ckpt_path: cifar10_rotation, method: {steps: 30}, diagnose: true}
