"""Process-level services: the compute device, threads, progress and package versions."""
