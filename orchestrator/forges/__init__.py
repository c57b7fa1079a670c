"""Clients for the services that host pull requests. `interface.py` says what each must provide.

They share one small REST client and use no forge's library. Each needs about a dozen calls, and each call needs our
deadline, size limit and stored rate-limit pause.

To add a forge, subclass `Forge`, from `orchestrator/forges/interface.py`, in a package beside
`orchestrator/forges/gitea/`. List it in `FORGES` in `orchestrator/projects/context.py`, allow its name in
`orchestrator/api_models/projects.py`, give it flags in `orchestrator/cli/commands/project.py`, and add it to
`tests/coordinator/test_forge_contract.py`.
"""
