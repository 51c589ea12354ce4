"""`up`: a private PostgreSQL and nats-server on loopback, and every service as a child process."""
