# The paper's three pairs on briefly trained ResNet-50s. For a GPU. `make resnet50` trains them, and then runs this:
#   mixttt benchmark -c cifar10c_resnet50 --root data --out runs/cifar10c_resnet50
trainer: {precision: bf16-mixed}
ckpt_path: runs/cifar10_resnet50_contrastive/model.ckpt
data: {limit: 2000}
methods:
  - {config: ttt, <<: &rotation {ckpt_path: runs/cifar10_resnet50_rotation/model.ckpt, data: {limit: 200}}}
  - {config: mixttt, <<: *rotation}
  - {config: norm, data: {batch_size: 256}}
  - {config: tent_offline, method: &roomy {memory_limit: 64}}
  - {config: mixtent_offline, method: *roomy}
  - {config: tttpp, method: &published {<<: *roomy, lr: published}}
  - {config: mixtttpp, method: *published}
