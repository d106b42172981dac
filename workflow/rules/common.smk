from pathlib import Path

from dyadcast.pipeline.rules import Pipeline

# A cluster job takes its settings from the run's plan, since this file may have been edited.
if workflow.is_main_process and Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


pipeline = Pipeline(workflow, config, Path(str(workflow.current_basedir)).parent / "scripts")
RUN = r"\w[\w.-]*"  # an experiment, with its grid's values, random seed and fold


pathvars:
    results_dir=pipeline.results.as_posix(),


# On a cluster, the limit in profiles/default then applies per job, and not to the whole run.
resource_scopes:
    gpu="local",


onstart:
    pipeline.start_run()


onsuccess:
    pipeline.close_run(has_succeeded=True)


onerror:
    pipeline.close_run(has_succeeded=False)
