"""From a model as the user gave it to a graph: its reader, a runtime, and the options that narrow it."""
