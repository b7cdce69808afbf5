"""What every neural model shares: the device and the training loop."""
