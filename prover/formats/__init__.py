"""What files say. A model's reader only translates into the core's operators."""
