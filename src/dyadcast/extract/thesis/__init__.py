"""The extractors that made UDIVA's annotations. Layers are named as in their checkpoints."""
