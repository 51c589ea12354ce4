"""What every service process needs: start-up and logging, retries and tracing."""
