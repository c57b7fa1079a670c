"""The code that runs on a host with phones. A name is private unless docs/extending.md lists it."""
