"""The scheduler: assigns builds and jobs, manages leases and phone health, and judges finished runs."""
