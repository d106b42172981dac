fetch_sample_jobs = pipeline.add_rule("fetch_sample", "fetch_sample.py", wildcard="name")
detect_jobs = pipeline.add_rule("detect", "detect.py", wildcard="video")
repair_jobs = pipeline.add_rule("repair", "repair.py", wildcard="person")
finish_jobs = pipeline.add_rule("finish", "finish.py", wildcard="batch")


rule fetch_sample:
    """Copy one of the demo's clips, and download it first if necessary."""
    input:
        plan=fetch_sample_jobs.get_plan,
    output:
        video="<results_dir>/samples/{name}",
    log:
        "<results_dir>/logs/fetch_sample/{name}.log",
    localrule: True
    conda:
        "../../envs/core.yaml"
    resources:
        **fetch_sample_jobs.resources,
    shell:
        fetch_sample_jobs.command


rule detect:
    """Extract the raw landmarks of all people in one video."""
    input:
        video=detect_jobs.get_input("video"),
        weights=detect_jobs.get_input("weights"),
        plan=detect_jobs.get_plan,
    output:
        tracks=directory("<results_dir>/detected/{video}"),
    log:
        "<results_dir>/logs/detect/{video}.log",
    wildcard_constraints:
        video=r"[\w-]+",
    conda:
        "../../envs/core.yaml"
    threads: detect_jobs.get_threads
    resources:
        **detect_jobs.gpu_resources,
    shell:
        detect_jobs.command


rule repair:
    """Correct one person's hands and sides, and fill gaps from the video."""
    input:
        detected=repair_jobs.get_input("detected"),
        video=repair_jobs.get_input("video"),
        weights=repair_jobs.get_input("weights"),
        plan=repair_jobs.get_plan,
    output:
        track="<results_dir>/repaired/{person}.parquet",
    log:
        "<results_dir>/logs/repair/{person}.log",
    group:
        repair_jobs.group
    conda:
        "../../envs/core.yaml"
    threads: repair_jobs.get_threads
    resources:
        **repair_jobs.gpu_resources,
    shell:
        repair_jobs.command


rule finish:
    """Label and smooth a batch of repaired tracks or imported keypoints, into tracks/ or sets/."""
    input:
        repaired=finish_jobs.get_input("repaired"),
        plan=finish_jobs.get_plan,
    output:
        receipt="<results_dir>/.run/receipts/finish/{batch}.json",
    log:
        "<results_dir>/logs/finish/{batch}.log",
    group:
        finish_jobs.group
    conda:
        "../../envs/core.yaml"
    resources:
        **finish_jobs.resources,
    shell:
        finish_jobs.command
