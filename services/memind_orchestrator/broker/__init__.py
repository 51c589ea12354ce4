"""NATS: connections, accounts and the JetStream streams."""
