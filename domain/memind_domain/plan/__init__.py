"""The rules of plans: how a plan is written, validated, approved, run and shown."""
