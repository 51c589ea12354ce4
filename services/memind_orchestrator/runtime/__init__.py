"""What every service process needs: start-up and logging, retries, tracing and health probes."""
