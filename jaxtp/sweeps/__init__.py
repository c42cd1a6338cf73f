"""Width sweeps: their settings, cells, result folder and executors."""
