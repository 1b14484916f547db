# auto, align and align_single on many kinds of stream, beside their nearest rivals, and without each of their parts.
# The results page of the manual says how to lay out the data.
#   mixttt benchmark -c auto_checks --root data --out runs/auto_checks
trainer: {precision: bf16-mixed}
data: {limit: 1000}
ckpt_path: cifar10_contrastive
against: [auto, align]
columns:
  - {name: shuffled, health: true}
  - {name: continual, health: true, data: {stream: continual}}
  - {name: mixed, health: true, data: {stream: mixed}}
  - {name: sorted, health: true, data: {stream: sorted}}
  - {name: runs of 20, health: true, data: {class_order: runs, run_length: 20}}
  - {name: runs of 5, health: true, data: {class_order: runs, run_length: 5}}
  - {name: clean, health: true, shifts: [clean], data: {limit: 10000}}
  - {name: clean sorted, health: true, shifts: [clean], data: {limit: 10000, stream: sorted}}
  - {name: clean one class, health: true, data: {images: data/cifar10_by_class}}
  - {name: GN shuffled, <<: &gn {ckpt_path: cifar10_rotation, health: true}}
  - {name: GN continual, <<: *gn, data: {stream: continual}}
  - {name: GN mixed, <<: *gn, data: {stream: mixed}}
  - {name: GN sorted, <<: *gn, data: {stream: sorted}}
  - {name: GN runs of 20, <<: *gn, data: {class_order: runs, run_length: 20}}
  - {name: GN runs of 5, <<: *gn, data: {class_order: runs, run_length: 5}}
  - {name: GN clean, <<: *gn, shifts: [clean], data: {limit: 10000}}
  - {name: GN clean sorted, <<: *gn, shifts: [clean], data: {limit: 10000, stream: sorted}}
  - {name: GN clean one class, <<: *gn, data: {images: data/cifar10_by_class}}
  - {name: CIFAR-100, ckpt_path: cifar100_contrastive, health: true}
  - {name: CIFAR-100 continual, ckpt_path: cifar100_contrastive, health: true, data: {stream: continual}}
  - {name: published, ckpt_path: data/memo.ckpt, data: {stream: continual, class_order: sorted, limit: 10000}}
  - name: PACS
    <<: &pacs {ckpt_path: data/pacs/photos.pth, model: {backbone: timm/resnet18, image_size: 96}, health: true}
    shifts: [cartoon, sketch]
    data: &domains {images: data/pacs/domains, source: data/pacs/train_photos, limit: 4000}
  - {name: PACS clean, <<: *pacs, shifts: [photo], data: *domains}
  - {name: PACS clean sorted, <<: *pacs, shifts: [photo], data: {<<: *domains, stream: sorted}}
  - {name: PACS clean one class, <<: *pacs, data: {<<: *domains, images: data/pacs/photos_by_class}}
  - name: ResNet-18
    ckpt_path: timm/resnet18.a1_in1k
    data: &imagenet {images: data/imagenet/test-C, source: data/imagenet/source, batch_size: 64}
  - {name: ViT-Tiny, ckpt_path: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k, data: *imagenet}
methods:
  - config: auto
    columns: &batched
      [shuffled, continual, mixed, sorted, runs of 20, runs of 5, clean, clean sorted, clean one class,
       GN shuffled, GN continual, GN mixed, GN sorted, GN runs of 20, GN runs of 5, GN clean, GN clean sorted,
       GN clean one class, CIFAR-100, CIFAR-100 continual, PACS clean, PACS clean sorted, PACS clean one class,
       ResNet-18, ViT-Tiny]
  - {config: align, columns: *batched}
  - {config: auto, columns: [PACS], data: {batch_size: 1}}
  - {config: align, columns: [PACS], data: {batch_size: 1}}
  - {config: align, columns: [published]}
  - config: align_single  # It has no state, so the order of a stream is nothing to it.
    columns: [shuffled, GN shuffled, clean, GN clean, PACS clean]

  - {config: norm, columns: [shuffled, CIFAR-100, sorted, clean]}
  - {config: norm, columns: [PACS], data: {batch_size: 64}}
  - config: tent
    columns: [shuffled, continual, sorted, GN shuffled, GN continual, CIFAR-100, CIFAR-100 continual, ResNet-18, ViT-Tiny]
  - {config: tent, name: tent_batch_1, columns: [shuffled, CIFAR-100], data: {batch_size: 1, limit: 200}}
  - {config: sar, columns: [shuffled, continual, sorted, CIFAR-100, CIFAR-100 continual, ResNet-18, ViT-Tiny]}
  - {config: roid, columns: [shuffled, continual, GN shuffled, GN continual, CIFAR-100, CIFAR-100 continual]}
  - {config: spectral_online, columns: [GN shuffled, GN continual]}
