import io

import numpy as np

from dyadcast.extract.children.main import ArrayStack, receive_message, send_message


def test_arrays_of_any_layout_and_stacks_are_received_unchanged():
    images = np.random.default_rng(0).integers(0, 256, (3, 4, 5, 3), np.uint8)
    points = np.arange(12.0).reshape(4, 3)
    arrays = [images[..., ::-1], points.T, points[:, 0], np.array(2.5), np.empty((0, 5))]
    pipe = io.BytesIO()
    send_message(pipe, [ArrayStack(list(images)), *arrays])
    pipe.seek(0)
    for received, expected in zip(receive_message(pipe), [images, *arrays], strict=True):
        np.testing.assert_array_equal(received, expected, strict=True)
