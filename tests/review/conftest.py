from playwright.sync_api import expect
from review.studies import browser, page, working_directory  # noqa: F401 (fixtures)

expect.set_options(timeout=30_000)
