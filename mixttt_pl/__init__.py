"""Test-time training with mixup."""
