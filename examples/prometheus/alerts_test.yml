rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a leak is told from a job's start and from churn
    interval: 1m
    input_series:
      - series: verbstat_live{job="verbstat", instance="n1", device="leaks", object="ah"}
        values: 1+20x90
      - series: verbstat_live{job="verbstat", instance="n1", device="starts", object="ah"}
        values: 1x20 5000x70
      - series: verbstat_live{job="verbstat", instance="n1", device="churns", object="ah"}
        values: 1+500x9 1+500x9 1+500x9 1+500x9 1+500x9 1+500x9 1+500x9 1+500x9 1+500x9
      - series: verbstat_live{job="verbstat", instance="n1", device="other_objects", object="mr"}
        values: 1+20x90
    alert_rule_test:
      - {eval_time: 30m, alertname: RdmaAddressHandleLeak}
      - eval_time: 55m
        alertname: RdmaAddressHandleLeak
        exp_alerts: &leak
          - exp_labels: {severity: warning, instance: n1, device: leaks}
            exp_annotations:
              summary: Address handles keep piling up on leaks
              remedy: "`verbstat stat -a --by process,caller` shows who makes them"
      - {eval_time: 70m, alertname: RdmaAddressHandleLeak, exp_alerts: *leak}

  - name: the first error completion fires, and flushes do not
    interval: 1m
    input_series:
      - series: verbstat_errors_total{job="verbstat", instance="n1", device="mlx5_0", kind="completion"}
        values: 0x5 1x20
      - series: verbstat_errors_total{job="verbstat", instance="n1", device="mlx5_1", kind="flush"}
        values: 0+100x25
    alert_rule_test:
      - {eval_time: 5m, alertname: RdmaErrorCompletions}
      - eval_time: 6m
        alertname: RdmaErrorCompletions
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, device: mlx5_0}
            exp_annotations:
              summary: Requests completed with errors on mlx5_0
              remedy: verbstat_completions_total has the status
      - {eval_time: 15m, alertname: RdmaErrorCompletions}

  - name: QPs that stay in error fire, and those that are closing do not
    interval: 1m
    input_series:
      - series: verbstat_qps_in_error{job="verbstat", instance="n1", device="mlx5_0"}
        values: 0 3x10
      - series: verbstat_qps_in_error{job="verbstat", instance="n1", device="mlx5_1"}
        values: 0x5 8 8 0x3
    alert_rule_test:
      - {eval_time: 4m, alertname: RdmaQpsInError}
      - eval_time: 7m
        alertname: RdmaQpsInError
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, device: mlx5_0}
            exp_annotations:
              summary: 3 QPs stay in error on mlx5_0
              remedy: "`verbstat res qp --where state=err` lists them"

  - name: a new loss fires, and neither an old one nor a restart does
    interval: 1m
    input_series:
      - series: verbstat_lost_total{job="verbstat", instance="n1", cause="cells_full"}
        values: 0x5 1x5
      - series: verbstat_lost_total{job="verbstat", instance="n2", cause="cells_full"}
        values: 7x5 0x5
    alert_rule_test:
      - {eval_time: 5m, alertname: VerbstatLostCounts}
      - eval_time: 8m
        alertname: VerbstatLostCounts
        exp_alerts:
          - exp_labels: {severity: info, instance: n1, cause: cells_full}
            exp_annotations: {summary: Counts are short because of cells_full}

  - name: an exporter that stays away fires
    interval: 1m
    input_series:
      - {series: 'up{job="verbstat", instance="n1"}', values: 1 0x10}
      - {series: 'up{job="verbstat", instance="n2"}', values: 1x6 0 1x3}
    alert_rule_test:
      - eval_time: 7m
        alertname: VerbstatDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: The exporter does not answer}
