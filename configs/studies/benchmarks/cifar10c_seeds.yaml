# Whether mixing helps TTT++, EATA and ROID, under three seeds that also reorder the stream.
#   mixttt benchmark -c cifar10c_seeds --root data --out runs/cifar10c_seeds
ckpt_path: cifar10_contrastive
shifts: [gaussian_noise, defocus_blur, snow, contrast, jpeg_compression]
seeds: [0, 1, 2]
shuffle: true
data: {limit: 2000}
methods:
  - {config: tttpp, method: {lr: published}}
  - {config: mixtttpp, method: {lr: published}}
  - {config: eata}
  - {config: eata, name: mixeata, method: &mixed {mixup: {test_weight: [0.95, 1.0]}}}
  - {config: roid}
  - {config: roid, name: mixroid, method: *mixed}
