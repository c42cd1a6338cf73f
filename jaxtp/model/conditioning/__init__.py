"""What the targets say given a kernel: in closed form, or through whitened latents."""
