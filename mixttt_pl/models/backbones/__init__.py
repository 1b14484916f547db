"""Networks by name: our ResNets, and those of torchvision, timm and transformers."""
