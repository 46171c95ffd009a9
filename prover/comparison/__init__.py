"""`prove compare`: whether two models, or one on two runtimes, give the same answer. None of it is trusted."""
