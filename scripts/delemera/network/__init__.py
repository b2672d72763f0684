"""The Tiramisu, the U-Net and users' networks, and the genomes that describe them."""
