"""Other tools' landmark orders, and their conversion to those of a track."""
