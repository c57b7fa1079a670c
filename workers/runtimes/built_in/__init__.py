"""The runtimes that come with Phonerack. Like any other, they import only the names of `workers.runtimes`."""
