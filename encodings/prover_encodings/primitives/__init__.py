"""The primitives. Each has an exact value, a range rule, a bit-vector term and a slope."""
