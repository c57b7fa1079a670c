"""The checks that a case is held to. Each returns `Check` objects, and `case_results.py` collects them."""
