"""The verbs that run a server. Each has its own module, so that a process imports only its own service."""
