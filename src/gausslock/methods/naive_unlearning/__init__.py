"""The paper's baseline: distillation, and gradient ascent on the targets."""
