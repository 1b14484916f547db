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
  - {name: one image a call, data: {batch_size: 1}}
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
  # The methods with batch statistics run as published, also on single images. The two _pooled rows have their default.
  - {config: norm, method: &published {small_call: 0}}
  - {config: norm, name: norm_pooled, data: {limit: 200}, columns: [one image a call]}
  - {config: tent, name: tent_pooled, data: {limit: 200}, columns: [one image a call]}
  - {config: tent, method: *published}
  - {config: mixtent, method: *published}
  - {config: sar, method: *published}
  - {config: spectral_online}
  - {config: lame}
  - {config: eata, method: *published}
  - {config: deyo, method: *published}
  - {config: rotta}
  - {config: roid, method: *published}
  # cotta may predict 32 views an image, so it has all the images only where a stream's length matters most, and on PACS.
  - {config: cotta, method: *published, columns: [continual, sorted, PACS]}
  - {config: cotta, method: *published, data: {limit: 200}, columns: [shuffled, mixed, clean]}
  - {config: cotta, method: *published, data: {limit: 64}, columns: [one image a call, ImageNet]}
  # What 5 trials chose: mixttt tune -c METHOD --ckpt_path cifar10_contrastive --data.root data --data.limit 1000 --trials 5
  - {config: tent, name: tent_tuned, method: {<<: *published, lr: 0.0056}, columns: &cifar [shuffled, continual, mixed, sorted, one image a call, clean]}
  - {config: eata, name: eata_tuned, method: {<<: *published, lr: 0.0056}, columns: *cifar}
  - {config: deyo, name: deyo_tuned, method: {<<: *published, lr: 0.0056}, columns: *cifar}
  - {config: roid, name: roid_tuned, method: {<<: *published, lr: 0.0056}, columns: *cifar}
  - {config: mixtent, name: mixtent_tuned, method: {<<: *published, lr: 0.0056}, columns: *cifar}
  # With --search '{lame.neighbours: [1, 2, 3, 5, 10]}'. For sar, rotta and cotta (--data.limit 400) no trial beat the preset.
  - {config: lame, name: lame_tuned, method: {stages: [{class_path: LameSmoothing, init_args: {neighbours: 1}}]}, columns: *cifar}
