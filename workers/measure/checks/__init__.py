"""The checks that are run on a case. Each returns `Check` objects, and `case_results.py` collects them."""
