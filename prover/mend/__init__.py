"""Changes a model's constants until its claims are proved. The verdict is that of the file, read back."""
