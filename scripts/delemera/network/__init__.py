"""The Tiramisu and the genome that describes one."""
