"""Ascend CANN's tables of precompiled kernels, and the claims that follow from them."""
