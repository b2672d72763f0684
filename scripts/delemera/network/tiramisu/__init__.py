"""The Tiramisu (FC-DenseNet) family."""
