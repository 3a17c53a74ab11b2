"""The parts of the gland, and measurements of shapes."""
