"""The trusted way from the checker to a verdict, and the report that holds it."""
