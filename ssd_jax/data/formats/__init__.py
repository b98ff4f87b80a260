"""A reader for each annotation format, and the rules that turn what they read into examples."""
