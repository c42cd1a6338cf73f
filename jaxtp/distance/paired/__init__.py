"""Distances to a limit that has no closed form, from draws that share its latents."""
