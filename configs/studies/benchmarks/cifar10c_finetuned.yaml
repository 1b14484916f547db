# The paper's three pairs on ImageNet's ResNet-50, fine-tuned on CIFAR-10. `make resnet50-cpu` trains it, and then runs this:
#   mixttt benchmark -c cifar10c_finetuned --root data --out runs/cifar10c_finetuned
ckpt_path: runs/cifar10_finetune_contrastive/model.ckpt
shifts: [gaussian_noise, motion_blur, fog, pixelate, snow]
data: {dataset: cifar10, limit: 1000}
methods:
  - config: ttt
    <<: &rotation
      ckpt_path: runs/cifar10_finetune_rotation/model.ckpt
      data: {limit: 50}
      method: {objective: {init_args: {copies: 8}}}
  - {config: mixttt, <<: *rotation}
  - {config: tent_offline}
  - {config: mixtent_offline}
  - {config: tttpp, method: &tttpp {lr: published, epochs: 5, pool_size: 2048}}
  - {config: mixtttpp, method: *tttpp}
