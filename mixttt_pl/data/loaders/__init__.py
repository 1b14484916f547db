"""Images from a user's DataLoader or LightningDataModule."""
