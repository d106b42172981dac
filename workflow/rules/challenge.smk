measure_distances_jobs = pipeline.add_rule("measure_distances", "measure_distances.py")
forecast_challenge_jobs = pipeline.add_rule(
    "forecast_challenge", "forecast_challenge.py", wildcard="forecast"
)
score_challenge_jobs = pipeline.add_rule("score_challenge", "score_challenge.py")
write_submission_jobs = pipeline.add_rule(
    "write_submission", "write_submission.py", wildcard="submission"
)
check_udiva_jobs = pipeline.add_rule("check_udiva", "check_udiva.py")
confirm_udiva_jobs = pipeline.add_rule("confirm_udiva", "confirm_udiva.py")


rule measure_distances:
    """Measure the body lengths by which the challenge's scores are scaled."""
    input:
        tracks=measure_distances_jobs.get_input("tracks"),
        plan=measure_distances_jobs.get_plan,
    output:
        distances="<results_dir>/challenge/distances.csv",
    log:
        "<results_dir>/logs/measure_distances.log",
    conda:
        "../../envs/core.yaml"
    resources:
        **measure_distances_jobs.resources,
    shell:
        measure_distances_jobs.command


rule forecast_challenge:
    """Forecast one split of the challenge's segments with one model."""
    input:
        model=forecast_challenge_jobs.get_input("model"),
        segments=forecast_challenge_jobs.get_input("segments"),
        tracks=forecast_challenge_jobs.get_input("tracks"),
        features=forecast_challenge_jobs.get_input("features"),
        distances=forecast_challenge_jobs.get_input("distances"),
        plan=forecast_challenge_jobs.get_plan,
    output:
        forecasts="<results_dir>/challenge/forecasts/{forecast}.npz",
    log:
        "<results_dir>/logs/forecast_challenge/{forecast}.log",
    conda:
        "../../envs/core.yaml"
    resources:
        **forecast_challenge_jobs.resources,
    shell:
        forecast_challenge_jobs.command


rule score_challenge:
    """Tabulate the challenge's scores."""
    input:
        forecasts=score_challenge_jobs.get_input("forecasts"),
        plan=score_challenge_jobs.get_plan,
    output:
        scores=report(
            "<results_dir>/challenge/scores.csv", category="Scores", subcategory="Challenge"
        ),
    log:
        "<results_dir>/logs/score_challenge.log",
    localrule: True
    conda:
        "../../envs/core.yaml"
    resources:
        **score_challenge_jobs.resources,
    shell:
        score_challenge_jobs.command


rule write_submission:
    """Write one file in the challenge's format."""
    input:
        forecasts=write_submission_jobs.get_input("forecasts"),
        plan=write_submission_jobs.get_plan,
    output:
        submission="<results_dir>/challenge/{submission}.json",
    log:
        "<results_dir>/logs/write_submission/{submission}.log",
    wildcard_constraints:
        submission="(val|test)/[^/]+",
    conda:
        "../../envs/core.yaml"
    resources:
        **write_submission_jobs.resources,
    shell:
        write_submission_jobs.command


rule check_udiva:
    """Compare a UDIVA set-up with the published counts and baseline scores."""
    input:
        segments=check_udiva_jobs.get_input("segments"),
        errors=check_udiva_jobs.get_input("errors"),
        forecasts=check_udiva_jobs.get_input("forecasts"),
        plan=check_udiva_jobs.get_plan,
    output:
        table=report("<results_dir>/tables/check.csv", category="Tables"),
    log:
        "<results_dir>/logs/check_udiva.log",
    localrule: True
    conda:
        "../../envs/core.yaml"
    resources:
        **check_udiva_jobs.resources,
    shell:
        check_udiva_jobs.command


rule confirm_udiva:
    """Fail if the check found a difference. If that rule failed, its table would be deleted."""
    input:
        table=confirm_udiva_jobs.get_input("table"),
        plan=confirm_udiva_jobs.get_plan,
    output:
        flag="<results_dir>/.run/check_passed.json",
    log:
        "<results_dir>/logs/confirm_udiva.log",
    retries: 0
    localrule: True
    conda:
        "../../envs/core.yaml"
    resources:
        **confirm_udiva_jobs.resources,
    shell:
        confirm_udiva_jobs.command
