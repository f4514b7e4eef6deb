"""Forward models, one physics a file."""
