sample_segments_jobs = pipeline.add_rule("sample_segments", "sample_segments.py", wildcard="list")
embed_audio_jobs = pipeline.add_rule("embed_audio", "embed_audio.py", wildcard="person")
embed_transcripts_jobs = pipeline.add_rule("embed_transcripts", "embed_transcripts.py")
train_jobs = pipeline.add_rule("train", "train.py", wildcard="run")
fit_baseline_jobs = pipeline.add_rule("fit_baseline", "train.py", wildcard="run")
select_model_jobs = pipeline.add_rule("select_model", "select_model.py", wildcard="run")
evaluate_jobs = pipeline.add_rule("evaluate", "evaluate.py", wildcard="evaluation")
pool_folds_jobs = pipeline.add_rule("pool_folds", "pool_folds.py", wildcard="evaluation")
collect_scores_jobs = pipeline.add_rule("collect_scores", "collect_scores.py")


rule sample_segments:
    """Choose the windows on which models are scored."""
    input:
        tracks=sample_segments_jobs.get_input("tracks"),
        published=sample_segments_jobs.get_input("published"),
        plan=sample_segments_jobs.get_plan,
    output:
        segments=directory("<results_dir>/{list}"),
    log:
        "<results_dir>/logs/sample_segments/{list}.log",
    wildcard_constraints:
        list=r"segments|segment_lists/[\w-]+",
    conda:
        "../../envs/core.yaml"
    resources:
        **sample_segments_jobs.resources,
    shell:
        sample_segments_jobs.command


rule embed_audio:
    """Compute the VGGish embeddings of one person's audio."""
    input:
        recording=embed_audio_jobs.get_input("recording"),
        weights=embed_audio_jobs.get_input("weights"),
        plan=embed_audio_jobs.get_plan,
    output:
        features="<results_dir>/features/audio/{person}.npz",
    log:
        "<results_dir>/logs/embed_audio/{person}.log",
    conda:
        "../../envs/core.yaml"
    resources:
        **embed_audio_jobs.gpu_resources,
    shell:
        embed_audio_jobs.command


rule embed_transcripts:
    """Compute the sentence embedding of every utterance."""
    input:
        transcripts=embed_transcripts_jobs.get_input("transcripts"),
        plan=embed_transcripts_jobs.get_plan,
    output:
        features=directory("<results_dir>/features/transcript"),
    log:
        "<results_dir>/logs/embed_transcripts.log",
    conda:
        "../../envs/core.yaml"
    resources:
        **embed_transcripts_jobs.resources,
    shell:
        embed_transcripts_jobs.command


rule train:
    """Train one network with one random seed."""
    input:
        tracks=train_jobs.get_input("tracks"),
        features=train_jobs.get_input("features"),
        pretrained=train_jobs.get_input("pretrained"),
        plan=train_jobs.get_plan,
    output:
        model=directory("<results_dir>/models/{run}"),
    log:
        "<results_dir>/logs/train/{run}.log",
    wildcard_constraints:
        run=RUN,
    conda:
        "../../envs/core.yaml"
    threads: train_jobs.get_threads
    resources:
        **train_jobs.gpu_resources,
    shell:
        train_jobs.command


rule fit_baseline:
    """Store a model that has no network, and so never needs a GPU."""
    input:
        tracks=fit_baseline_jobs.get_input("tracks"),
        features=fit_baseline_jobs.get_input("features"),
        pretrained=fit_baseline_jobs.get_input("pretrained"),
        plan=fit_baseline_jobs.get_plan,
    output:
        model=directory("<results_dir>/models/{run}"),
    log:
        "<results_dir>/logs/fit_baseline/{run}.log",
    wildcard_constraints:
        run=RUN,
    conda:
        "../../envs/core.yaml"
    resources:
        **fit_baseline_jobs.resources,
    shell:
        fit_baseline_jobs.command


rule select_model:
    """Copy the candidate of a grid that has the lowest validation error."""
    input:
        errors=select_model_jobs.get_input("errors"),
        models=select_model_jobs.get_input("models"),
        plan=select_model_jobs.get_plan,
    output:
        model=directory("<results_dir>/models/{run}"),
    log:
        "<results_dir>/logs/select_model/{run}.log",
    wildcard_constraints:
        run=RUN,
    localrule: True
    conda:
        "../../envs/core.yaml"
    resources:
        **select_model_jobs.resources,
    shell:
        select_model_jobs.command


ruleorder: train > fit_baseline > select_model


rule evaluate:
    """Measure a model's errors on one split of one segment list."""
    input:
        model=evaluate_jobs.get_input("model"),
        segments=evaluate_jobs.get_input("segments"),
        tracks=evaluate_jobs.get_input("tracks"),
        features=evaluate_jobs.get_input("features"),
        plan=evaluate_jobs.get_plan,
    output:
        errors="<results_dir>/scores/{evaluation}.npz",
    log:
        "<results_dir>/logs/evaluate/{evaluation}.log",
    conda:
        "../../envs/core.yaml"
    resources:
        **evaluate_jobs.resources,
    shell:
        evaluate_jobs.command


rule pool_folds:
    """Join a model's test errors from all folds."""
    input:
        errors=pool_folds_jobs.get_input("errors"),
        plan=pool_folds_jobs.get_plan,
    output:
        errors="<results_dir>/scores/{evaluation}.npz",
    log:
        "<results_dir>/logs/pool_folds/{evaluation}.log",
    localrule: True
    conda:
        "../../envs/core.yaml"
    resources:
        **pool_folds_jobs.resources,
    shell:
        pool_folds_jobs.command


ruleorder: evaluate > pool_folds


rule collect_scores:
    """Aggregate every model's errors."""
    input:
        errors=collect_scores_jobs.get_input("errors"),
        selections=collect_scores_jobs.get_input("selections"),
        plan=collect_scores_jobs.get_plan,
    output:
        summary=report("<results_dir>/scores/summary.csv", category="Scores"),
        differences=report("<results_dir>/scores/differences.csv", category="Scores"),
        by_cluster=report("<results_dir>/scores/by_cluster.csv", category="Scores"),
        by_fold=report("<results_dir>/scores/by_fold.csv", category="Scores"),
        by_participant=report("<results_dir>/scores/by_participant.csv", category="Scores"),
        samples=report("<results_dir>/scores/samples.csv", category="Scores"),
        realism=report("<results_dir>/scores/realism.csv", category="Scores"),
        absent_hands=report("<results_dir>/scores/absent_hands.csv", category="Scores"),
        grid=report("<results_dir>/scores/grid.csv", category="Scores"),
    log:
        "<results_dir>/logs/collect_scores.log",
    conda:
        "../../envs/core.yaml"
    resources:
        **collect_scores_jobs.resources,
    shell:
        collect_scores_jobs.command
