"""Pure judgement of stored results."""
