"""The tasks that make tracks: detection, repair, and options or importing."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from operator import itemgetter
from pathlib import Path

from dyadcast.class_registry import GPU_COMPONENTS
from dyadcast.corpus import Entry, Source, TrackKey
from dyadcast.extract import backend_settings
from dyadcast.io import demo
from dyadcast.io.keypoints import coco
from dyadcast.runtime.hashing import compute_short_hash
from dyadcast.stages import arguments
from dyadcast.study.costs import Costs
from dyadcast.study.study import Study
from dyadcast.study.task import Cost, Task


class TrackTasks:
    """Creates the tasks that make a study's tracks."""

    def __init__(self, study: Study, costs: Costs) -> None:
        self.study = study
        self.config = config = study.config
        self.costs = costs
        self.people_by_video: dict[Source, list[Entry]] = defaultdict(list)
        for entry in sorted(study.all_entries, key=lambda entry: entry.key):
            if entry.video:
                self.people_by_video[entry.video].append(entry)
        backend_settings.list_backend_names(
            config.extract, config.repair.tracker
        )  # rejects an unknown name
        self._fetch_weights = cache(
            partial(
                backend_settings.prepare_backends,
                config.extract,
                config.repair.tracker,
                config.weights,
            )
        )

    def create_tasks(self) -> list[Task]:
        """Return the tasks for every track requested from the study, in dependency order."""
        finish_tasks = [
            self._create_finish_task(path, self.study.entries[key], annotations)
            for path, (key, annotations) in sorted(
                self.study.requested_tracks.items(), key=itemgetter(1)
            )
        ]
        repaired = {task.people[0] for task in finish_tasks if "repaired" in task.inputs}
        detected = self._name_detections() if repaired else {}
        return [
            *self._create_sample_tasks(),
            *self._create_detect_tasks(detected),
            *self._create_repair_tasks(sorted(repaired), detected),
            *finish_tasks,
        ]

    def _create_sample_tasks(self) -> Iterator[Task]:
        for name, asset in demo.SAMPLES.items() if self.config.is_demo else ():
            yield Task(
                "fetch_sample",
                name,
                [self.study.results / "samples" / name],
                arguments.FetchSample(name, asset.sha256, self.config.samples),
                lambda: Cost(1, 200),
                is_intermediate=True,
            )

    def _name_detections(self) -> dict[Source, Path]:
        """Name each video's directory `STEM-BYTES`, so that moving the video keeps its results."""
        directory = self.study.results / "detected"
        names: dict[Source, str] = {}
        taken_names: set[str] = set()  # in lower case, for case-insensitive file systems
        for video, entries in self.people_by_video.items():
            stem = re.sub(r"[^A-Za-z0-9]+", "_", video.path.stem)[:40]
            size = (
                "demo" if self.config.is_demo else sum(file.stat().st_size for file in video.files)
            )
            name = f"{stem}-{size}"
            unique_name = f"{name}-{compute_short_hash(str(entries[0].key), length=8)}"
            if name.lower() in taken_names or (directory / unique_name).exists():
                name = unique_name
            names[video] = name
            taken_names.add(name.lower())
        # Unclaimed results may be those of a renamed file. Their record has its hash.
        unclaimed_by_size = defaultdict(list)
        for path in sorted(directory.glob("[!.]*-*")):
            if path.name.lower() not in taken_names:
                unclaimed_by_size[path.name.split("-")[1]].append(path.name)
        for video, name in names.items():
            unclaimed = unclaimed_by_size[name.split("-")[1]]
            if unclaimed and not (directory / name).exists():
                names[video] = unclaimed.pop(0)
        return {video: directory / name for video, name in names.items()}

    def _create_detect_tasks(self, detected: dict[Source, Path]) -> Iterator[Task]:
        config = self.config
        backends = list(backend_settings.group_parts_by_backend(config.extract))
        settings = backend_settings.reset_unused_settings(config.extract, *backends)
        weights = backend_settings.find_unpinned_weights(config.weights, *backends)
        uses_gpu = self.study.uses_gpu(backend_settings.get_device(settings, *backends))
        for video, output in detected.items():
            entries = self.people_by_video[video]
            people = sorted({entry.person for entry in entries}, key=repr)
            yield Task(
                "detect",
                output.name,
                [output],
                arguments.Detect(video, people, settings, config.weights),
                partial(self.costs.estimate_detection, entries, uses_gpu),
                inputs={"video": video.files, "weights": weights},
                components=["detect", *backends],
                people=[entry.key for entry in entries],
                uses_gpu=uses_gpu,
                is_intermediate=True,
                prepare=self._fetch_weights,
            )

    def _create_repair_tasks(
        self, keys: list[TrackKey], detected: dict[Source, Path]
    ) -> Iterator[Task]:
        config, tracker = self.config, self.config.repair.tracker
        names = {config.extract.body, config.extract.hands, tracker}
        extract = backend_settings.reset_unused_settings(config.extract, *names)
        weights = backend_settings.find_unpinned_weights(config.weights, tracker)
        networks = GPU_COMPONENTS & names
        uses_gpu = self.study.uses_gpu(backend_settings.get_device(extract, *names))
        for key in keys:
            entry = self.study.entries[key]
            assert entry.source
            raw = detected[entry.source]
            yield Task(
                "repair",
                str(key),
                [self._get_repaired_path(key)],
                arguments.Repair(
                    raw, entry.person, entry.source, config.repair, extract, config.weights
                ),
                partial(self.costs.estimate_repair, key, networks, uses_gpu),
                inputs={"detected": [raw], "video": entry.source.files, "weights": weights},
                components=["repair", tracker],
                people=[key],
                uses_gpu=uses_gpu,
                is_intermediate=True,
                prepare=self._fetch_weights,
            )

    def _create_finish_task(self, path: Path, entry: Entry, annotations: str) -> Task:
        config, source = self.config, entry.source
        labels = entry.labels if annotations == "regenerated" else None
        options = arguments.FinishOptions(
            entry.offset,
            entry.mirrored,
            labels,
            entry.task_intervals,
            entry.defect_intervals,
            entry.drift_ppm,
        )
        is_released = annotations.startswith("released")
        estimate_cost = partial(self.costs.estimate_import, entry, is_released)
        task = Task("finish", "", [path], None, estimate_cost, people=[entry.key], is_batched=True)
        task.parsed_files = [Path(labels.file)] if labels else []
        if is_released:
            task.arguments = arguments.ImportRelease(
                entry.released_annotations[annotations], options
            )
            task.inputs = {"keypoints": [entry.released_annotations[annotations]]}
            task.components = ["import_release", "finish"]
        elif source and source.kind != "video":
            media = coco.get_seamless_media_paths(source.path) if source.kind == "coco" else ()
            media_bytes = [file.stat().st_size for file in media if file.is_file()]
            settings = config.keypoints, config.repair, config.smooth
            task.arguments = arguments.ImportKeypoints(
                source, entry.person, options, *settings, media_bytes
            )
            task.inputs = {"keypoints": source.files}
            if (
                source.kind == "openpose"
                and source.fps
                and (entry.person.start or entry.person.end)
            ):
                task.source_range = source.fps, entry.person.start, entry.person.end
            task.components = ["import_keypoints", "repair", "finish"]
        else:
            repaired = self._get_repaired_path(entry.key)
            task.arguments = arguments.FinishRepaired(repaired, options, config.smooth)
            task.inputs = {"repaired": [repaired]}
            task.estimate_cost = partial(self.costs.estimate_tracks, "finish", [entry.key])
        return task

    def _get_repaired_path(self, key: TrackKey) -> Path:
        return self.study.results / f"repaired/{key}.parquet"
