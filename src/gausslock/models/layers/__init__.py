"""CPU kernels for the layers whose PyTorch implementation dominates a small network's time."""
