"""The multibox loss, and the box losses and class losses that it adds up."""
