"""Image quality metrics. Each returns one value per image."""
