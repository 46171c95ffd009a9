"""Shows reports to people and to pipelines."""
