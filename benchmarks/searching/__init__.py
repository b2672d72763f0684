"""What the search's benchmarks share: real sites, rivals, and paired statistics."""
