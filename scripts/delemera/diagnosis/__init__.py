"""Whether the model or the data is at fault: trials, their statistics, and the verdict."""
