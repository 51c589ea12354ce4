"""What a sandboxed program can reach: its model, without the real key, and the hosts that the operator lists."""
