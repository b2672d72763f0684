"""Optional C layers, which train a Tiramisu faster on a CPU."""
