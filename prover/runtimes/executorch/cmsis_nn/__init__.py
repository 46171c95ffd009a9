"""ExecuTorch's Cortex-M back end. Its kernels' limits are those of `prover.runtimes.cmsis_nn`."""
