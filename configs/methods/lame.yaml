# LAME: no gradients; each prediction is drawn towards those of similar images in its batch.
#   mixttt test -c lame --ckpt_path cifar10_rotation --data.root data --data.limit 1000
method:
  stages: [{class_path: LameSmoothing}]
data: {batch_size: 200}
