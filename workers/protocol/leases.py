"""The tunnel that carries a leased phone's adb traffic: one WebSocket on each side of the coordinator for each stream.

The user's first message names the phone's service. The worker answers `ACCEPTED`, or with the reason for a refusal.
After that, messages are the stream's bytes, and an empty one says that their sender has finished.
"""

ACCEPTED = b"OKAY"
MOST_MESSAGE_BYTES = 1 << 20
# The header in which a worker proves that it owns the attempt.
OWNER_HEADER = "Phonerack-Owner"
