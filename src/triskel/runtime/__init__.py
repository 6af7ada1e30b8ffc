"""Running a plan: one party at a time, all parties in one process, or in the clear."""
