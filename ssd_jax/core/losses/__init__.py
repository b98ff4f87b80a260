"""The multibox loss, and the losses that it is made of."""
