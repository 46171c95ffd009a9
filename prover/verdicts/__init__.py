"""From sealed ranges and replayed counterexamples to verdicts, and the report that holds them."""
