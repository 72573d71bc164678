"""What scripts import from torchrun's own package."""
