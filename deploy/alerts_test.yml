# Tests of alerts.yml: promtool test rules alerts_test.yml
#
# Each asks for all alerts that fire, so it also shows that no other does.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy cluster is quiet, even through a restart
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_ready{job="detq", instance="a"}', values: 0 0 1+0x30}
      - {series: 'detq_nodes{job="detq", instance="a"}', values: 3+0x30}
      - {series: 'detq_nodes_live{job="detq", instance="a"}', values: 2 2 3+0x30}
      - {series: 'detq_manager_has_leader{job="detq", instance="a"}', values: 0 1+0x30}
      - {series: 'detq_partitions_leaderless{job="detq", instance="a"}', values: 4 0+0x30}
      - {series: 'detq_metadata_stale_seconds{job="detq", instance="a"}', values: 0+0x30}
      - {series: 'detq_disk_free_bytes{job="detq", instance="a"}', values: 50000000000+0x30}
      - {series: 'detq_tls_expiry_timestamp_seconds{job="detq", instance="a"}', values: 5184000+0x30}
      - {series: 'detq_disk_full{job="detq", instance="a"}', values: 0+0x30}
      - {series: 'detq_disk_stalled{job="detq", instance="a"}', values: 0+0x30}
      - {series: 'detq_segments_damaged{job="detq", instance="a"}', values: 0+0x30}
      - {series: 'detq_encryption_key_missing{job="detq", instance="a"}', values: 0+0x30}
      - {series: 'detq_reload_failed{job="detq", instance="a"}', values: 0+0x30}
      - {series: 'detq_requests_dropped_total{job="detq", instance="a"}', values: 0+0x30}
      - {series: 'detq_files_damaged_total{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_requests_outcome_unknown_total{job="detq", instance="a"}', values: 0 9+0x30}
      - {series: 'detq_requests_forbidden_total{job="detq", instance="a"}', values: 0 1+0x30}
      - {series: 'detq_publish_seconds_sum{job="detq", instance="a"}', values: 0+5x30}
      - {series: 'detq_publish_seconds_count{job="detq", instance="a"}', values: 0+1000x30}
      - {series: 'detq_sync_seconds_sum{job="detq", instance="a"}', values: 0+2x30}
      - {series: 'detq_sync_seconds_count{job="detq", instance="a"}', values: 0+1000x30}
      - {series: 'detq_topic_under_replicated{job="detq", instance="a", topic="orders"}', values: 4 4 0+0x30}
      - {series: 'detq_topic_replica_lag_entries{job="detq", instance="a", topic="orders"}', values: 20+0x30}
      - {series: 'detq_topic_outbox{job="detq", instance="a", topic="orders"}', values: 30+0x30}
      - {series: 'detq_group_ready{job="detq", instance="a", topic="orders", group="billing"}', values: 50+0x30}
      - {series: 'detq_group_waiting{job="detq", instance="a", topic="orders", group="billing"}', values: 3+0x30}
      - {series: 'detq_topic_dead_letters{job="detq", instance="a", topic="dlq.billing.orders"}', values: 0 2 2 0+0x30}
      - {series: 'detq_group_oldest_age_seconds{job="detq", instance="a", topic="orders", group="billing"}', values: 2+0x30}
      - {series: 'detq_group_delivered_total{job="detq", instance="a", topic="orders", group="billing"}', values: 0+1000x30}
      - {series: 'detq_group_redelivered_total{job="detq", instance="a", topic="orders", group="billing"}', values: 0+10x30}
      - {series: 'detq_group_dead_lettered_total{job="detq", instance="a", topic="orders", group="billing"}', values: 7+0x30}
      - {series: 'detq_group_expired_total{job="detq", instance="a", topic="orders", group="billing"}', values: 7+0x30}
      - {series: 'detq_group_dead_letters_pending{job="detq", instance="a", topic="orders", group="billing"}', values: 0+0x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: DetqNodeDown
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 0+0x30}
    promql_expr_test:
      - expr: &firing 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqNodeDown", job="detq", instance="a"}', value: 1}]

  - name: DetqNotScraped
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqNotScraped", job="detq"}', value: 1}]

  - name: DetqNodeNotReady
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_ready{job="detq", instance="a"}', values: 0+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqNodeNotReady", job="detq", instance="a"}', value: 1}]

  - name: DetqPeersUnreachable
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_nodes{job="detq", instance="a"}', values: 3+0x30}
      - {series: 'detq_nodes_live{job="detq", instance="a"}', values: 2+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqPeersUnreachable", job="detq"}', value: 1}]

  - name: DetqManagerLeaderless
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_manager_has_leader{job="detq", instance="a"}', values: 0+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqManagerLeaderless", job="detq"}', value: 1}]

  - name: DetqMetadataStale
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_metadata_stale_seconds{job="detq", instance="a"}', values: 90+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqMetadataStale", job="detq", instance="a"}', value: 1}]

  - name: DetqRequestsDropped
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_requests_dropped_total{job="detq", instance="a"}', values: 0+5x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqRequestsDropped", job="detq", instance="a"}', value: 1}]

  - name: DetqOutcomesUnknown
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_requests_outcome_unknown_total{job="detq", instance="a"}', values: 0+5x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqOutcomesUnknown", job="detq", instance="a"}', value: 1}]

  - name: DetqPublishesSlow
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_publish_seconds_sum{job="detq", instance="a"}', values: 0+60x30}
      - {series: 'detq_publish_seconds_count{job="detq", instance="a"}', values: 0+100x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqPublishesSlow", job="detq", instance="a"}', value: 1}]

  - name: DetqDiskLow
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_disk_free_bytes{job="detq", instance="a"}', values: 1000000000+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqDiskLow", job="detq", instance="a"}', value: 1}]

  - name: DetqDiskFull
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_disk_full{job="detq", instance="a"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqDiskFull", job="detq", instance="a"}', value: 1}]

  - name: DetqMemoryShort
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_memory_pressure{job="detq", instance="a"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqMemoryShort", job="detq", instance="a"}', value: 1}]

  - name: DetqDiskStalled
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_disk_stalled{job="detq", instance="a"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqDiskStalled", job="detq", instance="a"}', value: 1}]

  - name: DetqSyncsSlow
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_sync_seconds_sum{job="detq", instance="a"}', values: 0+20x30}
      - {series: 'detq_sync_seconds_count{job="detq", instance="a"}', values: 0+100x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqSyncsSlow", job="detq", instance="a"}', value: 1}]

  - name: DetqFilesDamaged
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_files_damaged_total{job="detq", instance="a"}', values: 0 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqFilesDamaged", job="detq", instance="a"}', value: 1}]

  - name: DetqSegmentsNotMended
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_segments_damaged{job="detq", instance="a"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqSegmentsNotMended", job="detq", instance="a"}', value: 1}]

  - name: DetqEncryptionKeyMissing
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_encryption_key_missing{job="detq", instance="a"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqEncryptionKeyMissing", job="detq", instance="a"}', value: 1}]

  - name: DetqCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_tls_expiry_timestamp_seconds{job="detq", instance="a"}', values: 1123200+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqCertificateExpiring", job="detq", instance="a"}', value: 1}]

  - name: DetqReloadFailed
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_reload_failed{job="detq", instance="a"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqReloadFailed", job="detq", instance="a"}', value: 1}]

  - name: DetqRequestsForbidden
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_requests_forbidden_total{job="detq", instance="a"}', values: 0+5x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqRequestsForbidden", job="detq", instance="a"}', value: 1}]

  - name: DetqPartitionsLeaderless
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_partitions_leaderless{job="detq", instance="a"}', values: 2+0x30}
      - {series: 'detq_partitions_leaderless{job="detq", instance="b"}', values: 0+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqPartitionsLeaderless", job="detq"}', value: 1}]

  - name: DetqUnderReplicated
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_topic_under_replicated{job="detq", instance="a", topic="orders"}', values: 1+0x30}
      - {series: 'detq_topic_under_replicated{job="detq", instance="b", topic="orders"}', values: 0+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqUnderReplicated", job="detq", topic="orders"}', value: 1}]

  - name: DetqReplicaLagging
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_topic_replica_lag_entries{job="detq", instance="a", topic="orders"}', values: 20000+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqReplicaLagging", job="detq", topic="orders"}', value: 1}]

  - name: DetqOutboxBacklog
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_topic_outbox{job="detq", instance="a", topic="orders"}', values: 600+0x30}
      - {series: 'detq_topic_outbox{job="detq", instance="b", topic="orders"}', values: 600+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqOutboxBacklog", job="detq", topic="orders"}', value: 1}]

  - name: DetqDeletedTopicStuck
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_deleted_topics_outbox{job="detq", instance="a"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqDeletedTopicStuck", job="detq"}', value: 1}]

  - name: DetqGroupBehind
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_group_oldest_age_seconds{job="detq", instance="a", topic="orders", group="billing"}', values: 1000+0x30}
      - {series: 'detq_group_ready{job="detq", instance="a", topic="orders", group="billing"}', values: 5+0x30}
      - {series: 'detq_group_waiting{job="detq", instance="a", topic="orders", group="billing"}', values: 0+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqGroupBehind", job="detq", topic="orders", group="billing"}', value: 1}]

  - name: DetqGroupBehind, with 5,000 messages blocked for four hours
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x240}
      - {series: 'detq_group_oldest_age_seconds{job="detq", instance="a", topic="orders", group="billing"}', values: 0+60x240}
      - {series: 'detq_group_ready{job="detq", instance="a", topic="orders", group="billing"}', values: 0+0x240}
      - {series: 'detq_group_waiting{job="detq", instance="a", topic="orders", group="billing"}', values: 5000+0x240}
    promql_expr_test:
      - expr: *firing
        eval_time: 4h
        exp_samples: [{labels: '{alertname="DetqGroupBehind", job="detq", topic="orders", group="billing"}', value: 1}]

  - name: one long delay among flowing messages is no backlog
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x240}
      - {series: 'detq_group_oldest_age_seconds{job="detq", instance="a", topic="orders", group="billing"}', values: 1+0x240}
      - {series: 'detq_group_ready{job="detq", instance="a", topic="orders", group="billing"}', values: 5+0x240}
      - {series: 'detq_group_waiting{job="detq", instance="a", topic="orders", group="billing"}', values: 1+0x240}
    promql_expr_test:
      - {expr: *firing, eval_time: 4h, exp_samples: []}

  - name: one long job is no backlog
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x240}
      - {series: 'detq_group_oldest_age_seconds{job="detq", instance="a", topic="orders", group="billing"}', values: 0+60x240}
      - {series: 'detq_group_ready{job="detq", instance="a", topic="orders", group="billing"}', values: 0+0x240}
      - {series: 'detq_group_leased{job="detq", instance="a", topic="orders", group="billing"}', values: 1+0x240}
      - {series: 'detq_group_waiting{job="detq", instance="a", topic="orders", group="billing"}', values: 0+0x240}
    promql_expr_test:
      - {expr: *firing, eval_time: 4h, exp_samples: []}

  - name: the group redrive can be behind, but not in a dead-letter topic
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_group_oldest_age_seconds{job="detq", instance="a", topic="orders", group="redrive"}', values: 1000+0x30}
      - {series: 'detq_group_ready{job="detq", instance="a", topic="orders", group="redrive"}', values: 5+0x30}
      - {series: 'detq_group_waiting{job="detq", instance="a", topic="orders", group="redrive"}', values: 0+0x30}
      - {series: 'detq_group_oldest_age_seconds{job="detq", instance="a", topic="dlq.billing.orders", group="redrive"}', values: 1000+0x30}
      - {series: 'detq_group_ready{job="detq", instance="a", topic="dlq.billing.orders", group="redrive"}', values: 5+0x30}
      - {series: 'detq_group_waiting{job="detq", instance="a", topic="dlq.billing.orders", group="redrive"}', values: 0+0x30}
      - {series: 'detq_topic_dead_letters{job="detq", instance="a", topic="dlq.billing.orders"}', values: 0+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqGroupBehind", job="detq", topic="orders", group="redrive"}', value: 1}]

  - name: DetqGroupRedelivering
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_group_redelivered_total{job="detq", instance="a", topic="orders", group="billing"}', values: 0+30x30}
      - {series: 'detq_group_delivered_total{job="detq", instance="a", topic="orders", group="billing"}', values: 0+100x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqGroupRedelivering", job="detq", topic="orders", group="billing"}', value: 1}]

  - name: DetqDeadLetters
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_group_dead_lettered_total{job="detq", instance="a", topic="orders", group="billing"}', values: 0 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqDeadLetters", job="detq", topic="orders", group="billing"}', value: 1}]
    alert_rule_test:
      - alertname: DetqDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: detq, topic: orders, group: billing}
            exp_annotations:
              summary: 'Group billing of orders has new dead letters. Read their Detq-Reason, mend the cause, then run "detq redrive orders billing".'

  - name: DetqDeadLettersUnhandled lasts through a change of leader, and ends once they are dealt with
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x300}
      - {series: 'detq_group_dead_lettered_total{job="detq", instance="a", topic="orders", group="billing"}', values: 0 3+0x300}
      - {series: 'detq_topic_dead_letters{job="detq", instance="a", topic="dlq.billing.orders"}', values: 0 3+0x118 0+0x180}
      - {series: 'detq_topic_dead_letters{job="detq", instance="b", topic="dlq.billing.orders"}', values: 0+0x121 3+0x119 0+0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 121m
        exp_samples: [{labels: '{alertname="DetqDeadLettersUnhandled", job="detq", topic="dlq.billing.orders"}', value: 1}]
      - expr: *firing
        eval_time: 125m
        exp_samples: [{labels: '{alertname="DetqDeadLettersUnhandled", job="detq", topic="dlq.billing.orders"}', value: 1}]
      - expr: *firing
        eval_time: 4h
        exp_samples: [{labels: '{alertname="DetqDeadLettersUnhandled", job="detq", topic="dlq.billing.orders"}', value: 1}]
      - {expr: *firing, eval_time: 250m, exp_samples: []}

  - name: DetqDeadLettersStuck
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_group_dead_letters_pending{job="detq", instance="a", topic="orders", group="billing"}', values: 3+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqDeadLettersStuck", job="detq", topic="orders", group="billing"}', value: 1}]

  - name: DetqMessagesExpired
    interval: 1m
    input_series:
      - {series: 'up{job="detq", instance="a"}', values: 1+0x30}
      - {series: 'detq_group_expired_total{job="detq", instance="a", topic="orders", group="billing"}', values: 0 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DetqMessagesExpired", job="detq", topic="orders", group="billing"}', value: 1}]
