"""`optimize`: search for the best variant of a model within some budgets."""
