"""What the benchmarks of travel share: real sites as chip stores, and one network to train."""
