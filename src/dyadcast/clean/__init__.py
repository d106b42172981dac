"""Cleaning of raw landmarks: the rules of the thesis's Appendix A, labels and filters."""
