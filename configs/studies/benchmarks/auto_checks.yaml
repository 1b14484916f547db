# auto and its variants on the streams and networks that the leaderboard lacks.
# The results page of the manual says how to lay out the data.
#   mixttt benchmark -c auto_checks --root data --out runs/auto_checks
ckpt_path: cifar10_contrastive
data: {limit: 1000, summary: checkpoints/cifar10_contrastive.summary}
against: [auto]
columns:
  - {name: shuffled}
  - {name: long tail, data: {long_tail: 0.6, limit: 500}}
  - {name: one class at 80%, data: {majority: 0.8, limit: 500}}
  - {name: runs of 20, data: {class_order: runs, run_length: 20}, shifts: &five [gaussian_noise, defocus_blur, snow, contrast, jpeg_compression]}
  - {name: clean, shifts: [clean], data: {limit: 2000}}
  - {name: clean one class, data: {images: data/cifar10_by_class, limit: 400}}
  - {name: GroupNorm, ckpt_path: cifar10_rotation, data: &group {summary: checkpoints/cifar10_rotation.summary}}
  - {name: GroupNorm clean, ckpt_path: cifar10_rotation, shifts: [clean], data: {<<: *group, limit: 2000}}
  - name: ViT-Tiny
    ckpt_path: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
    data: {images: data/imagenet/test-C, summary: data/imagenet/vit_tiny.summary, batch_size: 64}
methods:
  - {config: auto, columns: [long tail, one class at 80%, runs of 20, clean one class, GroupNorm, GroupNorm clean, ViT-Tiny]}
  - {config: auto_video, columns: [runs of 20]}
  - {config: auto_offline, columns: [shuffled, clean]}
  - {config: align_single, columns: [shuffled, clean]}
