"""What is measured of a model, and when."""
