"""Pure decisions: what a run consists of, given what was asked and which phones there are."""
