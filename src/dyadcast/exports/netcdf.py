"""Export to the netCDF format of the Python package movement, 0.17 and later."""

from pathlib import Path

import h5netcdf
import h5py
import numpy as np

from dyadcast.exports.stream import KEYPOINT_NAMES, TrackStream, stack_keypoints
from dyadcast.io.deferred_file import write_deferred

_VARIABLE_DIMENSIONS = {
    "position": ("time", "space", "keypoint", "individual"),
    "confidence": ("time", "keypoint", "individual"),
    "gaze": ("time", "axis", "individual"),
}


def save_netcdf(stream: TrackStream, path: Path, individual: str) -> None:
    """Write the track as a movement dataset of one `individual`.

    Depth is omitted: its origin differs between parts, which would invalidate distances.
    """
    index = stream.index
    axis_labels = {
        "space": ["x", "y"],
        "keypoint": KEYPOINT_NAMES,
        "individual": [individual],
        "axis": ["x", "y", "z"],
    }
    times = {"time": index.time, "shared_time": index.time + index.offset, "frame": index.frame}
    with write_deferred(path) as deferred_file, h5netcdf.File(deferred_file, "w") as file:
        file.attrs.update(
            ds_type="poses",
            source_software=stream.software_version,
            time_unit="seconds",
            fps=round(_compute_mean_frame_rate(stream), 3),
            smoothing=stream.smoothing,
            size=index.size,
        )
        axis_sizes = {name: len(labels) for name, labels in axis_labels.items()}
        file.dimensions = {"time": len(index)} | axis_sizes
        for name, labels in axis_labels.items():
            file.create_variable(name, (name,), h5py.string_dtype(), np.array(labels, object))
        for name, values in times.items():
            file.create_variable(name, ("time",), data=values)
        for name, dimensions in _VARIABLE_DIMENSIONS.items():
            # By default, HDF5 would fill the entire variable during the first write.
            variable = file.create_variable(
                name, dimensions, np.float32, fillvalue=np.nan, fill_time="never"
            )
            variable.attrs["coordinates"] = "shared_time frame"

        start_row = 0
        for batch in stream.iter_masked_batches():
            rows = slice(start_row, start_row + len(batch))
            points, scores = stack_keypoints(batch)
            file["position"][rows] = points.transpose(0, 2, 1)[..., None]
            file["confidence"][rows] = scores[..., None]
            file["gaze"][rows] = batch.gaze[..., None]
            deferred_file.commit_writes()
            start_row = rows.stop


def _compute_mean_frame_rate(stream: TrackStream) -> float:
    """Return the mean rate. With millisecond timestamps, the median turns 30 fps into 30.3."""
    time = stream.index.time
    return (len(time) - 1) / (time[-1] - time[0]) if len(time) > 1 else 1 / stream.frame_interval
