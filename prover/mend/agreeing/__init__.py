"""`prove fix --agree`: changes a model until its runtimes give the same outputs for every input."""
