"""dyadnet, the default forecaster. docs/dyadnet.md describes the method.

Each landmark's future displacement is a sum of six exponential basis functions, whose coefficients
a small network predicts from the landmark's observed trajectory.
"""
