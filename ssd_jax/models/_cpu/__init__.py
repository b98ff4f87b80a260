"""The layers' faster forms on a CPU. Each is tested equal to the plain form."""
