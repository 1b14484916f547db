# The same as cifar10c_resnet50, with the paper's settings for CIFAR-100. `make resnet50 DATASET=cifar100` runs this:
#   mixttt benchmark -c cifar100c_resnet50 --root data --out runs/cifar100c_resnet50
trainer: {precision: bf16-mixed}
ckpt_path: runs/cifar100_resnet50_contrastive/model.ckpt
data: {limit: 2000}
methods:
  - config: ttt
    <<: &rotation
      {ckpt_path: runs/cifar100_resnet50_rotation/model.ckpt, data: {limit: 200}, method: {lr: 1.0e-4, steps: 5}}
  - {config: mixttt, <<: *rotation}
  - {config: norm, data: {batch_size: 256}}
  - {config: tent_offline, method: &roomy {memory_limit: 64}}
  - {config: mixtent_offline, method: *roomy}
  - config: tttpp
    method: &tttpp
      {memory_limit: 64, lr: 1.0e-4, objective: {init_args: {feature_scale: 5.0, projection_scale: 20.0, queue: 2048}}}
  - {config: mixtttpp, method: *tttpp}
