"""ExecuTorch's XNNPACK back end, on x86-64. Its arithmetic is that of `prover.runtimes.xnnpack`."""
