"""Studies: their description, word timings and BOLD, and a simulator."""
