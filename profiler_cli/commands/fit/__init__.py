"""`fit`: rewrite a model so that it needs less RAM."""
