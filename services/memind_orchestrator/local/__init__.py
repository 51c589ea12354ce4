"""The local stack that `up` runs: a private PostgreSQL and nats-server on loopback, and every service."""
