"""How a job runs: its seed, threads, progress, executor and checkpoint."""
