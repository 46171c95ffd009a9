"""What the readers of model files share. Nothing here knows a format."""
