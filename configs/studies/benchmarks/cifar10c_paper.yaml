# The paper's Table 1 at full scale: ResNet-50 on CIFAR-10-C. For GPUs.
# First run the commands of the fit presets cifar10_resnet50, cifar10_resnet50_tttpp and cifar10_resnet50_ttt.
#   mixttt benchmark -c cifar10c_paper --root data --out runs/cifar10c_paper
trainer: {precision: bf16-mixed}
methods:
  - {config: source, ckpt_path: checkpoints/cifar10_resnet50_tttpp/model.ckpt}
  - {config: norm, ckpt_path: checkpoints/cifar10_resnet50_tttpp/model.ckpt, data: {batch_size: 256}}
  - {config: ttt, ckpt_path: checkpoints/cifar10_resnet50_ttt/model.ckpt}
  - {config: mixttt, ckpt_path: checkpoints/cifar10_resnet50_ttt/model.ckpt}
  - config: tent_offline
    ckpt_path: checkpoints/cifar10_resnet50_tttpp/model.ckpt
    method: &tentoffline {epochs: 500, memory_limit: 64}
  - {config: mixtent_offline, ckpt_path: checkpoints/cifar10_resnet50_tttpp/model.ckpt, method: *tentoffline}
  - config: tttpp
    ckpt_path: checkpoints/cifar10_resnet50_tttpp/model.ckpt
    method: &tttpp
      {lr: published, epochs: 500, pool_size: 50000, memory_limit: 64}
  - {config: mixtttpp, ckpt_path: checkpoints/cifar10_resnet50_tttpp/model.ckpt, method: *tttpp}
