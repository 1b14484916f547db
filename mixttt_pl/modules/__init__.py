"""The LightningModules: one trains on the source images, one adapts and predicts."""
