"""Reading and writing files. A model's reader only translates into the core's operators."""
