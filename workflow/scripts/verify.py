from dyadcast.pipeline.worker import verify_batches

verify_batches()
