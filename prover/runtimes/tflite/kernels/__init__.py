"""The reference kernels, whose source both TFLite Micro and LiteRT compile.

Each module's `KERNELS` are those that the two run alike. The others are parts, from which a runtime makes its own.
"""
