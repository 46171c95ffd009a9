"""Checks us against the real runtimes. No verdict of `prove` trusts anything here."""
