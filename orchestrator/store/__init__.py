"""The SQL store: tables and queries. Only the coordinator and local commands open it.

Design decisions:

- Writers take turns on both databases, so no decision acts on rows that changed under it. To keep that fast, workers'
  reports that arrive together share a transaction, and planning and judging only read. The scheduler asks an index for
  each free phone's next job, and never reads the whole queue.
- Migrations run when the database is opened. A database from a later version is refused untouched.
- Secrets are masked before they are stored, by `workers/common/secret_masking.py`, so no report or page has to.
- A trend has its own points, written with a run's verdict. Pages then read one row for each night, imported history
  needs no made-up runs, and samples of bases and pull requests cannot slip in.
"""
