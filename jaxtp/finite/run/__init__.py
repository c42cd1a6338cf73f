"""Running a sampler: the loop, its checkpoints, and what it leaves behind."""
