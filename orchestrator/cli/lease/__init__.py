"""The parts of `phonerack lease`: getting a phone here or from a farm, and running the command."""
