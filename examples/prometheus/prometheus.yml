global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The machine's totals, whatever --by the exporter has. The alerts and the dashboard use these.
  - job_name: verbstat
    params:
      by: [none]
    static_configs:
      - targets: ["127.0.0.1:9745"]

  # With --by, a second job gets the rows of each process, job or pod.
  # - job_name: verbstat_split
  #   scrape_interval: 30s
  #   static_configs:
  #     - targets: ["127.0.0.1:9745"]
