"""What the back ends of `.pt2` and `.pte` files share: the walk, the fusing and the portable kernels."""
