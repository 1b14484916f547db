# auto, align and align_single on many kinds of stream, beside their nearest rivals, and without each of their parts.
# The results page of the manual says how to lay out the data.
#   mixttt benchmark -c auto_checks --root data --out runs/auto_checks
data: {limit: 1000}
ckpt_path: cifar10_contrastive
against: [auto, align]
# Summaries spare each cell a pass over the source images, which is all that these do for a model with BatchNorm or GroupNorm.
columns:
  - name: shuffled
    data: &b {summary: checkpoints/cifar10_contrastive.summary}
  - {name: continual, data: {<<: *b, stream: continual}}
  - {name: mixed, data: {<<: *b, stream: mixed}}
  - {name: sorted, data: {<<: *b, stream: sorted}}
  - {name: runs of 20, data: {<<: *b, class_order: runs, run_length: 20}}
  - {name: runs of 5, data: {<<: *b, class_order: runs, run_length: 5}}
  - {name: clean, shifts: [clean], data: {<<: *b, limit: 10000}}
  - {name: clean sorted, shifts: [clean], data: {<<: *b, limit: 10000, stream: sorted}}
  - {name: clean one class, data: {<<: *b, images: data/cifar10_by_class}}
  - name: GN shuffled
    <<: &gn {ckpt_path: cifar10_rotation}
    data: &g {summary: checkpoints/cifar10_rotation.summary}
  - {name: GN continual, <<: *gn, data: {<<: *g, stream: continual}}
  - {name: GN mixed, <<: *gn, data: {<<: *g, stream: mixed}}
  - {name: GN sorted, <<: *gn, data: {<<: *g, stream: sorted}}
  - {name: GN runs of 20, <<: *gn, data: {<<: *g, class_order: runs, run_length: 20}}
  - {name: GN runs of 5, <<: *gn, data: {<<: *g, class_order: runs, run_length: 5}}
  - {name: GN clean, <<: *gn, shifts: [clean], data: {<<: *g, limit: 10000}}
  - {name: GN clean sorted, <<: *gn, shifts: [clean], data: {<<: *g, limit: 10000, stream: sorted}}
  - {name: GN clean one class, <<: *gn, data: {<<: *g, images: data/cifar10_by_class}}
  - name: CIFAR-100
    <<: &hundred {ckpt_path: cifar100_contrastive}
    data: &h {summary: checkpoints/cifar100_contrastive.summary}
  - {name: CIFAR-100 continual, <<: *hundred, data: {<<: *h, stream: continual}}
  - {name: published, ckpt_path: data/memo.ckpt, data: {stream: continual, class_order: sorted, limit: 10000}}
  - name: PACS
    <<: &pacs {ckpt_path: data/pacs/photos.pth, model: {backbone: timm/resnet18, image_size: 96}}
    shifts: [cartoon, sketch]
    data: &p {images: data/pacs/domains, summary: data/pacs/photos.summary, limit: 4000}
  - {name: PACS clean, <<: *pacs, shifts: [photo], data: *p}
  - {name: PACS clean sorted, <<: *pacs, shifts: [photo], data: {<<: *p, stream: sorted}}
  - {name: PACS clean one class, <<: *pacs, data: {<<: *p, images: data/pacs/photos_by_class}}
  - name: ResNet-18
    ckpt_path: timm/resnet18.a1_in1k
    data: {images: data/imagenet/test-C, summary: data/imagenet/resnet18.summary, batch_size: 64}
  - name: ViT-Tiny
    ckpt_path: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
    data: {images: data/imagenet/test-C, summary: data/imagenet/vit_tiny.summary, batch_size: 64}
methods:
  - config: auto
    health: true
    columns: &small
      [shuffled, continual, mixed, sorted, runs of 20, runs of 5, clean, clean sorted, clean one class,
       GN shuffled, GN continual, GN mixed, GN sorted, GN runs of 20, GN runs of 5, GN clean, GN clean sorted,
       GN clean one class, CIFAR-100, CIFAR-100 continual, PACS clean, PACS clean sorted, PACS clean one class]
  - {config: auto, health: true, columns: [PACS], data: {batch_size: 1}}
  - {config: auto, columns: [ResNet-18, ViT-Tiny]}
  - {config: align, columns: *small}
  - {config: align, columns: [PACS], data: {batch_size: 1}}
  - {config: align, columns: [published, ResNet-18, ViT-Tiny]}
  - config: align_single  # It has no state, so the order of a stream is nothing to it.
    columns: [shuffled, GN shuffled, clean, GN clean, PACS clean]

  - {config: norm, health: true, columns: [shuffled, sorted, clean, CIFAR-100]}
  - {config: norm, health: true, columns: [PACS], data: {batch_size: 64}}
  - {config: tent, health: true, columns: [shuffled, continual, sorted, CIFAR-100, CIFAR-100 continual]}
  - {config: tent, columns: [ResNet-18, ViT-Tiny]}
  - {config: sar, columns: [ResNet-18, ViT-Tiny]}
  - {config: roid, health: true, columns: [shuffled, continual]}
  - {config: roid, columns: [GN shuffled, GN continual, CIFAR-100, CIFAR-100 continual]}
  - {config: spectral_online, columns: [GN shuffled, GN continual]}

  # Runs that do harm, for health to find.
  - {config: tent, name: harmful_tent_alone, health: true, columns: [shuffled, CIFAR-100], data: {batch_size: 1, limit: 200}}
  - config: tttpp
    name: harmful_tttpp
    health: true
    columns: [CIFAR-100]
    method: {lr: 1.0e-4, objective: {init_args: {feature_scale: 5.0, projection_scale: 20.0, queue: 2048}}}
    data: {limit: 512, shifts: &five [gaussian_noise, defocus_blur, snow, contrast, jpeg_compression]}

  # The ablation.
  - {config: align, name: no_order, method: {stages: [ShiftWindow, ChanceGate, SpectrumFilter, MomentAlignment, ClusterPooling]},
     columns: [sorted, GN sorted, runs of 20, runs of 5]}
  - {config: align, name: no_filter, method: &unfiltered {stages: [ShiftWindow, ChanceGate, MomentAlignment, ClusterPooling, ClassOrder]},
     columns: [shuffled, GN shuffled, PACS]}
  - {config: align, name: no_moments, method: &filtered {stages: [ShiftWindow, ChanceGate, SpectrumFilter, ClusterPooling, ClassOrder]},
     columns: [shuffled, GN shuffled]}
  - {config: align, name: no_gate, method: {stages: [ShiftWindow, SpectrumFilter, MomentAlignment, ClusterPooling, ClassOrder]},
     columns: [clean, clean one class, PACS clean, PACS clean one class]}
  - {config: align, name: no_following, method: {stages: [ShiftWindow, ChanceGate, SpectrumFilter, {class_path: MomentAlignment, init_args: {follow: 0}}, ClusterPooling, ClassOrder]},
     columns: [sorted, PACS]}
  - {config: align, name: no_clusters, method: {stages: [{class_path: ShiftWindow, init_args: {separation: 1.0e+9}}, ChanceGate, SpectrumFilter, MomentAlignment, ClusterPooling, ClassOrder]},
     columns: [mixed]}
  - {config: align, name: no_restart, method: {stages: [{class_path: ShiftWindow, init_args: {change: 1.0e+9}}, ChanceGate, SpectrumFilter, MomentAlignment, ClusterPooling, ClassOrder]},
     columns: [continual]}
  - {config: align, name: no_filter, method: *unfiltered, columns: [ResNet-18, ViT-Tiny],
     data: {shifts: *five}}
  - {config: align, name: no_moments, method: *filtered, columns: [ResNet-18, ViT-Tiny], data: {shifts: *five}}
  - {config: auto, name: no_learning, method: {objective: null, stages: [ShiftWindow, ChanceGate, SpectrumFilter, MomentAlignment, ClusterPooling, MirrorAverage, ClassOrder]},
     columns: [ViT-Tiny], data: {shifts: *five}}
