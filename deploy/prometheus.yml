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
      ca_file: detq-ca.pem # The authority that signed the nodes' certificates.
    basic_auth:
      username: prometheus # One of the users in detq.toml.
      password_file: detq-password
    static_configs:
      - targets:
          - n1.example.com:9324
          - n2.example.com:9324
          - n3.example.com:9324
