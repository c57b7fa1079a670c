"""The JSON formats of the API and of `--json`, as pydantic models. Their keys are public."""
