# The online methods that need no auxiliary head, at their presets, on eight kinds of stream.
# The results page of the manual says how to lay out the data.
#   mixttt benchmark -c leaderboard --root data --out runs/leaderboard
ckpt_path: cifar10_contrastive
data: {limit: 1000, summary: checkpoints/cifar10_contrastive.summary}
against: [auto]
columns:
  - {name: shuffled}
  - {name: continual, data: {stream: continual}}
  - {name: mixed, data: {stream: mixed}}
  - {name: sorted, data: {stream: sorted}}
  - {name: batch size 1, data: {batch_size: 1}}
  - {name: clean, shifts: [clean], data: {limit: 10000}}
  - name: PACS
    ckpt_path: data/pacs/photos.pth
    model: {backbone: timm/resnet18, image_size: 96}
    shifts: [cartoon, sketch]
    data: {images: data/pacs/domains, source: data/pacs/train_photos, summary: data/pacs/photos.summary, limit: 4000, batch_size: 64}
  - name: ImageNet
    ckpt_path: timm/resnet18.a1_in1k
    data: {images: data/imagenet/test-C, source: data/imagenet/source, summary: data/imagenet/resnet18.summary, batch_size: 64}
methods:
  - {config: source}
  - {config: auto, data: {source: null}}  # With BatchNorm it needs only the summary, and align gives the same predictions.
  - {config: auto_video, columns: [sorted]}
  - {config: norm, columns: &batched [shuffled, continual, mixed, sorted, clean, PACS, ImageNet]}
  - {config: tent, columns: *batched}
  - {config: mixtent, columns: *batched}
  - {config: sar, columns: *batched}
  - {config: eata, columns: *batched}
  - {config: deyo, columns: *batched}
  - {config: roid, columns: *batched}
  # A step for each image is slow, so at batch size 1 these have fewer images.
  - {config: norm, <<: &singly {data: {limit: 200}, columns: [batch size 1]}}
  - {config: tent, <<: *singly}
  - {config: mixtent, <<: *singly}
  - {config: sar, <<: *singly}
  - {config: eata, <<: *singly}
  - {config: deyo, <<: *singly}
  - {config: roid, <<: *singly}
  - {config: spectral_online, columns: [shuffled, continual, PACS]}
  - {config: lame}
  - {config: rotta}
  # cotta may predict 32 views an image, so it has all the images only where a stream's length matters most, and on PACS.
  - {config: cotta, columns: [continual, sorted, PACS]}
  - {config: cotta, data: {limit: 200}, columns: [shuffled, mixed, clean]}
  - {config: cotta, data: {limit: 64}, columns: [ImageNet]}
  # What 5 trials chose: mixttt tune -c METHOD --ckpt_path cifar10_contrastive --data.root data --data.limit 1000 --trials 5
  - {config: tent, name: tent_tuned, <<: &tuned {method: {lr: 0.0056}, columns: [shuffled, continual, mixed, sorted, clean]}}
  - {config: eata, name: eata_tuned, <<: *tuned}
  - {config: deyo, name: deyo_tuned, <<: *tuned}
  - {config: roid, name: roid_tuned, <<: *tuned}
  - {config: mixtent, name: mixtent_tuned, <<: *tuned}
