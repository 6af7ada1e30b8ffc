"""Programs written for other systems, as graphs."""
