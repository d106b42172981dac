# A batch job writes many tracks or exports. Snakemake deletes all outputs of a job that is due or
# has failed, so a batch declares only a receipt, which lists the files that failed.
verify_jobs = pipeline.add_rule("verify", "verify.py", wildcard="selection")


rule verify:
    """Fail if one of the tracks or exports that a later job reads is missing."""
    input:
        batches=verify_jobs.get_input("batches"),
        plan=verify_jobs.get_plan,
    output:
        receipt="<results_dir>/.run/receipts/verify/{selection}.json",
    log:
        "<results_dir>/logs/verify/{selection}.log",
    retries: 0
    localrule: True
    conda:
        "../../envs/core.yaml"
    resources:
        **verify_jobs.resources,
    shell:
        verify_jobs.command


rule select_file:
    """Let a single track or export be a target, or the input of another workflow's rule."""
    input:
        batch=pipeline.get_batch,
    output:
        file="<results_dir>/{file}",
    wildcard_constraints:
        file="(tracks|sets|exports)/.+",
    retries: 0
