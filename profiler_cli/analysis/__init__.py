"""What can be known without running a model: cost, memory, estimates and budgets."""
