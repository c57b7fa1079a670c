"""phonerack.yml and machine settings, as typed models."""
