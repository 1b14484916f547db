# The paper's Table 2 for a CPU: ResNet-26 on part of CIFAR-100-C.
#   mixttt benchmark -c cifar100c_small --root data --out runs/cifar100c_small
trainer: {precision: bf16-mixed}
methods:
  - {config: source, ckpt_path: cifar100_contrastive, data: {limit: 2000}}
  - {config: norm, ckpt_path: cifar100_contrastive, data: {limit: 2000}}
  - config: ttt
    ckpt_path: cifar100_rotation
    method: &ttt {lr: 1.0e-4, steps: 5}
    data: {limit: 200}
  - {config: mixttt, ckpt_path: cifar100_rotation, method: *ttt, data: {limit: 200}}
  - {config: tent_offline, ckpt_path: cifar100_contrastive, data: {limit: 2000}}
  - {config: mixtent_offline, ckpt_path: cifar100_contrastive, data: {limit: 2000}}
  - config: tttpp
    ckpt_path: cifar100_contrastive
    method: &tttpp
      {lr: 1.0e-4, objective: &alignment {init_args: {feature_scale: 5.0, projection_scale: 20.0, queue: 2048}}}
    data: {limit: 2000}
  - {config: mixtttpp, ckpt_path: cifar100_contrastive, method: *tttpp, data: {limit: 2000}}
  # The published rate is too high for this network. The checkpoint's own was tuned on held-out images.
  - config: tttpp
    name: tttpp_tuned
    ckpt_path: cifar100_contrastive
    method: &tuned {objective: *alignment}
    data: {limit: 2000}
  - {config: mixtttpp, name: mixtttpp_tuned, ckpt_path: cifar100_contrastive, method: *tuned, data: {limit: 2000}}
