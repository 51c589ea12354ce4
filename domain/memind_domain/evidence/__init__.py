"""What is concluded from the evidence: samples, the figures over them, and readiness."""
