# Real shifts: office objects, solar cells and PACS, under a fine-tuned ResNet-18 and a linear head on DINOv2-small.
# Each comes shuffled, in file order, and with one class at 80%. Where the files lie in class folders, file order is
# `sorted`, so that the limit takes from every class. The results page of the manual says how to lay out the data.
#   mixttt benchmark -c field --out runs/field
against: [auto]
data: {batch_size: 64}
columns:
  - name: office ResNet-18 shuffled
    <<: &office_resnet18
      ckpt_path: data/field/office/resnet18.pth
      model:
        backbone: timm/resnet18
        image_size: 112
        classes: [backpack, bike, calculator, headphones, keyboard, laptop_computer, monitor, mouse, mug, projector]
    data: &office_resnet18_data
      images: data/field/office/domains
      summary: data/field/office/resnet18.summary
      limit: 192
      class_order: shuffled
  - {name: office ResNet-18 file order, <<: *office_resnet18, data: {<<: *office_resnet18_data, class_order: sorted}}
  - {name: office ResNet-18 80%, <<: *office_resnet18, data: {<<: *office_resnet18_data, majority: 0.8}}
  - name: office DINOv2 shuffled
    <<: &office_dinov2 {ckpt_path: data/field/office/dinov2}
    data: &office_dinov2_data
      images: data/field/office/domains
      summary: data/field/office/dinov2.summary
      limit: 192
      class_order: shuffled
  - {name: office DINOv2 file order, <<: *office_dinov2, data: {<<: *office_dinov2_data, class_order: sorted}}
  - {name: office DINOv2 80%, <<: *office_dinov2, data: {<<: *office_dinov2_data, majority: 0.8}}
  - name: cells ResNet-18 shuffled
    <<: &cells_resnet18
      ckpt_path: data/field/cells/resnet18.pth
      model:
        backbone: timm/resnet18
        image_size: 112
        classes: [defect, ok]
    data: &cells_resnet18_data
      images: data/field/cells/domains
      summary: data/field/cells/resnet18.summary
      limit: 320
      class_order: shuffled
  - name: cells ResNet-18 file order
    <<: *cells_resnet18
    shifts: [mono, poly]
    data: {<<: *cells_resnet18_data, images: data/field/cells/flat, labels: data/field/cells/labels.csv, class_order: stored}
  - {name: cells ResNet-18 80%, <<: *cells_resnet18, data: {<<: *cells_resnet18_data, majority: 0.8}}
  - name: cells DINOv2 shuffled
    <<: &cells_dinov2 {ckpt_path: data/field/cells/dinov2}
    data: &cells_dinov2_data
      images: data/field/cells/domains
      summary: data/field/cells/dinov2.summary
      limit: 320
      class_order: shuffled
  - name: cells DINOv2 file order
    <<: *cells_dinov2
    shifts: [mono, poly]
    data: {<<: *cells_dinov2_data, images: data/field/cells/flat, labels: data/field/cells/labels.csv, class_order: stored}
  - {name: cells DINOv2 80%, <<: *cells_dinov2, data: {<<: *cells_dinov2_data, majority: 0.8}}
  - name: pacs ResNet-18 shuffled
    <<: &pacs_resnet18
      ckpt_path: data/field/pacs/resnet18.pth
      model:
        backbone: timm/resnet18
        image_size: 112
        classes: [dog, elephant, giraffe, guitar, horse, house, person]
    data: &pacs_resnet18_data
      images: data/field/pacs/domains
      summary: data/field/pacs/resnet18.summary
      limit: 192
      class_order: shuffled
  - {name: pacs ResNet-18 file order, <<: *pacs_resnet18, data: {<<: *pacs_resnet18_data, class_order: sorted}}
  - {name: pacs ResNet-18 80%, <<: *pacs_resnet18, data: {<<: *pacs_resnet18_data, majority: 0.8}}
  - name: pacs DINOv2 shuffled
    <<: &pacs_dinov2 {ckpt_path: data/field/pacs/dinov2}
    data: &pacs_dinov2_data
      images: data/field/pacs/domains
      summary: data/field/pacs/dinov2.summary
      limit: 192
      class_order: shuffled
  - {name: pacs DINOv2 file order, <<: *pacs_dinov2, data: {<<: *pacs_dinov2_data, class_order: sorted}}
  - {name: pacs DINOv2 80%, <<: *pacs_dinov2, data: {<<: *pacs_dinov2_data, majority: 0.8}}
methods:
  - {config: auto}
  - config: norm
    columns: &batch_norm
      [office ResNet-18 shuffled, office ResNet-18 file order, office ResNet-18 80%,
       cells ResNet-18 shuffled, cells ResNet-18 file order, cells ResNet-18 80%,
       pacs ResNet-18 shuffled, pacs ResNet-18 file order, pacs ResNet-18 80%]
  - {config: tent, columns: *batch_norm}
