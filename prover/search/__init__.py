"""Looks for inputs and for evidence. Nothing here is trusted: all that it finds is checked."""
