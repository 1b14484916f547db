# No adaptation.
#   mixttt test -c source --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  objective: null
