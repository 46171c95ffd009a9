"""Everything that a "proved" rests on. It checks evidence and never looks for any."""
