"""What a run consists of: the corpus, its experiments, and a task for each result."""
