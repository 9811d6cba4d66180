import os

# The tests' networks are tiny, and test workers that each take every core slow each other down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
