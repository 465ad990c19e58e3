"""What every stage runs on: the cache, publishing, threads, child processes and progress."""
