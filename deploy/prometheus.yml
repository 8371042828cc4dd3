# A sample for Prometheus. Relative paths start at this file's folder.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # List every node: each reports only on the partitions that it leads.
  - job_name: detq
    scheme: https
    tls_config:
      ca_file: ca.pem # The authority that signed the nodes' certificates.
    basic_auth:
      username: prometheus # One of the users in detq.toml.
      password_file: prometheus.secret
    static_configs:
      - targets:
          - 10.0.0.1:9324
          - 10.0.0.2:9324
          - 10.0.0.3:9324
