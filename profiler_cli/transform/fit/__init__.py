"""Rewrite a model so that it needs less RAM, and check that it still computes the same."""
