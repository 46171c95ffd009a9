"""What all TFLite runtimes share: the walk through a file, its states and subgraphs, and the reference kernels."""
