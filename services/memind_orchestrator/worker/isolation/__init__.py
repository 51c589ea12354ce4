"""Confines a job's processes, and kills them when the job ends or its lease lapses."""
