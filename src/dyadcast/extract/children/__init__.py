"""Code that runs in another environment, which has only numpy and one library. Python 3.9."""
