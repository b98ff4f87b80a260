"""Config, step, sharding and loop."""
