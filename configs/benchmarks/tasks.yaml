# Segmentation of street scenes and retinas, and multi-label mosaics of CIFAR-10: auto beside norm and tent.
# The results page of the manual says how to lay out the data and train the models.
#   mixttt benchmark -c tasks --out runs/tasks
against: [auto]
columns:
  - name: CamVid day
    <<: &camvid
      ckpt_path: data/segmentation/camvid/unet.pth
      module: {class_path: benchmarks.segmenters.UNet, init_args: {classes: 11}}
      model:
        image_size: [128, 160]
        classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
    shifts: [clean]
    data: &day
      images: data/segmentation/camvid/day
      masks: data/segmentation/camvid/day_masks
      ignore: 11
      summary: data/segmentation/camvid/source.summary
  - name: CamVid dusk
    <<: *camvid
    shifts: [clean]
    data: {<<: *day, images: data/segmentation/camvid/dusk, masks: data/segmentation/camvid/dusk_masks}
  - name: DRIVE
    <<: &retina
      ckpt_path: data/segmentation/retina/unet.pth
      module: {class_path: benchmarks.segmenters.UNet, init_args: {classes: 1}}
      model: {image_size: 256, classes: [background, vessel]}
    shifts: [clean]
    data: &drive
      images: data/segmentation/retina/drive
      masks: data/segmentation/retina/drive_masks
      summary: data/segmentation/retina/source.summary
  - name: STARE
    <<: *retina
    shifts: [clean]
    data: {<<: *drive, images: data/segmentation/retina/stare, masks: data/segmentation/retina/stare_masks}
  - name: CHASE
    <<: *retina
    shifts: [clean]
    data: {<<: *drive, images: data/segmentation/retina/chase, masks: data/segmentation/retina/chase_masks}
  - name: mosaics clean
    <<: &mosaics
      ckpt_path: data/mosaics/resnet18.pth
      model:
        backbone: timm/resnet18
        image_size: 64
        task: multilabel
        classes: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
      data: {images: data/mosaics/test, labels: data/mosaics/test.csv, summary: data/mosaics/source.summary}
    shifts: [clean]
  - {name: mosaics corrupted, <<: *mosaics, shifts: [gaussian_noise, motion_blur, fog, pixelate, snow]}
  - {name: CamVid corrupted, <<: *camvid, severities: [3], data: {<<: *day, limit: 48}}
  - {name: DRIVE corrupted, <<: *retina, severities: [3], data: *drive}
methods:
  - {config: auto}
  - {config: norm, data: &small_batches {batch_size: 10}}
  - {config: tent, data: *small_batches}
