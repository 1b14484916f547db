# The paper's Figure 1: 1,000 images of CIFAR-10-C, followed through 30 steps.
#   mixttt benchmark -c cifar10c_drift --root data --out runs/cifar10c_drift
# One corruption, because copies of a picture under several would lie together among the features, whatever its class.
trainer: {precision: bf16-mixed}
shifts: [gaussian_noise]
limit: 1000
methods:
  - {config: ttt, ckpt_path: cifar10_rotation, method: {steps: 30}, diagnose: true}
  - {config: mixttt, ckpt_path: cifar10_rotation, method: {steps: 30}, diagnose: true}
