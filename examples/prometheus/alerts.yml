# For the job "verbstat" of prometheus.yml. Test changes with `promtool test rules alerts_test.yml`.
groups:
  - name: verbstat
    rules:
      - record: device:verbstat_live_ahs:sum
        expr: sum by (instance, device) (verbstat_live{job="verbstat", object="ah"})

      # A job's start raises the floor in one step. A leak raises it in each quarter of an hour.
      - alert: RdmaAddressHandleLeak
        expr: |
          min_over_time(device:verbstat_live_ahs:sum[15m])
            > min_over_time(device:verbstat_live_ahs:sum[15m] offset 15m) + 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Address handles keep piling up on {{ $labels.device }}"
          remedy: "`verbstat stat -a --by process,caller` shows who makes them"

      - alert: RdmaErrorCompletions
        expr: sum by (instance, device) (increase(verbstat_errors_total{job="verbstat", kind="completion"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Requests completed with errors on {{ $labels.device }}"
          remedy: "verbstat_completions_total has the status"

      # Programs pass through the error state when they close a QP.
      - alert: RdmaQpsInError
        expr: sum by (instance, device) (verbstat_qps_in_error{job="verbstat"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} QPs stay in error on {{ $labels.device }}"
          remedy: "`verbstat res qp --where state=err` lists them"

      - alert: VerbstatLostCounts
        expr: sum by (instance, cause) (increase(verbstat_lost_total{job="verbstat"}[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Counts are short because of {{ $labels.cause }}"

      - alert: VerbstatDown
        expr: sum by (instance) (up{job="verbstat"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The exporter does not answer"
