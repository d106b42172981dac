"""A model's inputs besides landmarks: metadata, audio and transcripts."""
