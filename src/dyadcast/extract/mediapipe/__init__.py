"""The default back end: MediaPipe's open networks, run on OpenVINO."""
