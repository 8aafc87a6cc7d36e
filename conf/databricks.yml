# A Databricks bundle with one job. It refreshes a site every night, and on Sundays also retrains, promotes and frees space.
# Upload phevec's wheel and the site file to a volume, copy this file to a folder of its own, and there run:
#   databricks bundle deploy --var wheel=/Volumes/.../phevec-VERSION-py3-none-any.whl --var site=/Volumes/.../site.toml
bundle:
  name: phevec

variables:
  wheel:
    description: Path of phevec's wheel.
  site:
    description: Path of the site file.
  spark_version:
    description: A runtime with Spark 4.1.
    default: 18.0.x-scala2.13
  node_type:
    description: The cloud's name for the machines.
    default: m6id.2xlarge

resources:
  jobs:
    phevec:
      name: phevec
      schedule:
        quartz_cron_expression: 0 0 2 * * ?
        timezone_id: UTC
      max_concurrent_runs: 1
      queue:
        enabled: true
      job_clusters:
        - job_cluster_key: phevec
          new_cluster:
            spark_version: ${var.spark_version}
            node_type_id: ${var.node_type}
            num_workers: 2
            data_security_mode: SINGLE_USER
      # Databricks cannot retry by exit code, so nothing is retried. The next run makes up for a failed one.
      tasks:
        - task_key: refresh
          job_cluster_key: phevec
          max_retries: 0
          libraries:
            - whl: ${var.wheel}
          python_wheel_task:
            package_name: phevec
            entry_point: phevec
            parameters: [refresh, -c, "${var.site}"]
        - task_key: is_sunday
          depends_on:
            - task_key: refresh
          condition_task:
            left: "{{job.start_time.iso_weekday}}"
            op: EQUAL_TO
            right: "7"
        - task_key: train
          depends_on:
            - task_key: is_sunday
              outcome: "true"
          job_cluster_key: phevec
          max_retries: 0
          libraries:
            - whl: ${var.wheel}
          python_wheel_task:
            package_name: phevec
            entry_point: phevec
            parameters: [train, -c, "${var.site}"]
        - task_key: promote
          depends_on:
            - task_key: train
          job_cluster_key: phevec
          max_retries: 0
          libraries:
            - whl: ${var.wheel}
          python_wheel_task:
            package_name: phevec
            entry_point: phevec
            parameters: [promote, -c, "${var.site}"]
        - task_key: prune
          depends_on:
            - task_key: promote
          job_cluster_key: phevec
          max_retries: 0
          libraries:
            - whl: ${var.wheel}
          python_wheel_task:
            package_name: phevec
            entry_point: phevec
            parameters: [prune, -c, "${var.site}"]
