"""`phonerack init`: from what a folder holds to a first config. Nothing in the folder is run."""
