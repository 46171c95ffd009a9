"""XNNPACK's own arithmetic and refusals, for the runtimes that hand it layers. It knows no file format."""
