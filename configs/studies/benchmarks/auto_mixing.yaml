# Whether mixing with source images helps the learning in auto, under three seeds that also reorder the stream.
# The results page of the manual says how to lay out the data.
#   mixttt benchmark -c auto_mixing --root data --out runs/auto_mixing
ckpt_path: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
shifts: [gaussian_noise, defocus_blur, snow, contrast, jpeg_compression]
seeds: [0, 1, 2]
shuffle: true
against: [auto]
data: {images: data/imagenet/test-C, summary: data/imagenet/vit_tiny.summary, batch_size: 64}
methods:
  - {config: auto}
  - config: auto
    name: mixauto
    data: {source: data/imagenet/source}
    method: {teacher: {mixing: 0.3}}
