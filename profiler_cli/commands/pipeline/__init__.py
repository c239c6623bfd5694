"""The steps that the commands share: parse a request, load models, and plan and run jobs."""
