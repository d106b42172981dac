"""The review page: a local server, and the page under static/. See docs/review.md."""
