# No gradients: the mean prediction for the image, its mirror image and 14 crops of the two.
#   mixttt test -c average --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  average: 16
