"""Training with ESPnet: configs, datasets, the trainer, phases and distributed workers."""
