"""Windows cut from tracks, and the sampling of the segments on which models are scored."""
