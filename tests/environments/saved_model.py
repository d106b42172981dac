"""Writes a SavedModel with MeTRAbs's signature. It detects nobody where the corner is white."""

import json
import sys
from pathlib import Path

import tensorflow as tf

directory = Path(sys.argv[1], "metrabs_eff2l_y4")
people = json.loads((directory / "people.json").read_bytes())
names = people.pop("names")
SKELETON = tf.TensorSpec((), tf.string)


class Model(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec((None, None, None, 3), tf.uint8), SKELETON])
    def detect_poses_batched(self, images, skeleton=""):
        tf.debugging.assert_equal(skeleton, "smpl_24")
        counts = tf.cast(tf.reduce_min(images[:, 0, 0], axis=1) < 255, tf.int64)
        return {
            name: tf.RaggedTensor.from_row_lengths(
                tf.repeat(tf.constant(values), tf.reduce_sum(counts), axis=0), counts
            )
            for name, values in people.items()
        }

    @tf.function(
        input_signature=[
            tf.TensorSpec((None, None, 3), tf.uint8),
            tf.TensorSpec((None, 4), tf.float32),
            SKELETON,
        ]
    )
    def estimate_poses(self, image, boxes, skeleton=""):
        return {name: tf.constant(people[name]) for name in ("poses2d", "poses3d")}


model = Model()
model.per_skeleton_joint_names = {"smpl_24": tf.Variable(names, trainable=False)}
tf.saved_model.save(model, str(directory))
