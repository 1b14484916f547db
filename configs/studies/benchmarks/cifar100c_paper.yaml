# The paper's Table 2 at full scale: ResNet-50 on CIFAR-100-C. For GPUs.
# First run the commands of the fit presets cifar100_resnet50, cifar100_resnet50_tttpp and cifar100_resnet50_ttt.
#   mixttt benchmark -c cifar100c_paper --root data --out runs/cifar100c_paper
trainer: {precision: bf16-mixed}
methods:
  - {config: source, ckpt_path: checkpoints/cifar100_resnet50_tttpp/model.ckpt}
  - {config: norm, ckpt_path: checkpoints/cifar100_resnet50_tttpp/model.ckpt, data: {batch_size: 256}}
  - config: ttt
    ckpt_path: checkpoints/cifar100_resnet50_ttt/model.ckpt
    method: &ttt {lr: 1.0e-4, steps: 5}
  - {config: mixttt, ckpt_path: checkpoints/cifar100_resnet50_ttt/model.ckpt, method: *ttt}
  - config: tent_offline
    ckpt_path: checkpoints/cifar100_resnet50_tttpp/model.ckpt
    method: &tentoffline {epochs: 500, memory_limit: 64}
  - {config: mixtent_offline, ckpt_path: checkpoints/cifar100_resnet50_tttpp/model.ckpt, method: *tentoffline}
  - config: tttpp
    ckpt_path: checkpoints/cifar100_resnet50_tttpp/model.ckpt
    method: &tttpp
      {epochs: 500, pool_size: 50000, memory_limit: 64, lr: 1.0e-4,
       objective: {init_args: {feature_scale: 5.0, projection_scale: 20.0, queue: 2048}}}
  - {config: mixtttpp, ckpt_path: checkpoints/cifar100_resnet50_tttpp/model.ckpt, method: *tttpp}
