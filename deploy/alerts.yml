# Sample alerts for Prometheus. Set the thresholds to what your load makes normal.
#
# A cluster is one job. A node reports on the partitions that it leads, so the rules
# for topics and groups add up the nodes, or take the worst. Test: promtool test rules alerts_test.yml
groups:
  - name: detq-nodes
    rules:
      - alert: DetqNodeDown
        expr: up{job="detq"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot be scraped. Start detq there; if it runs, check the certificate and the password that Prometheus uses.'
      - alert: DetqNotScraped
        expr: absent(up{job="detq"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Prometheus has no targets in the job detq, so no other alert can fire. Add the nodes to its scrape config.'
      - alert: DetqNodeNotReady
        expr: detq_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is not ready. Ask its /readyz why, and restart no other node until it is.'
      - alert: DetqPeersUnreachable
        expr: max by (job) (detq_nodes - detq_nodes_live) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Some members do not hear each other. Find them with "detq cluster status", then start them or mend the network.'
      - alert: DetqManagerLeaderless
        expr: max by (job) (detq_manager_has_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The node manager has no leader, so topics, groups and members cannot change. Start the voters that "detq cluster status" shows as down.'
      - alert: DetqMetadataStale
        expr: detq_metadata_stale_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The catalog on {{ $labels.instance }} is behind, so it may not know new topics. Check its log and its network to the other nodes.'
      - alert: DetqRequestsDropped
        expr: rate(detq_requests_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} gets more requests than it can take in. Spread the clients over more nodes, or slow them down.'
      - alert: DetqOutcomesUnknown
        expr: rate(detq_requests_outcome_unknown_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Requests through {{ $labels.instance }} keep ending in outcome_unknown. Look for elections, a slow disk or a bad network.'
      - alert: DetqPublishesSlow
        expr: rate(detq_publish_seconds_sum[5m]) / rate(detq_publish_seconds_count[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A publish through {{ $labels.instance }} takes over 500 ms on average. Check the disks and the network, then run "detq cluster rebalance" or add brokers.'

  - name: detq-disks
    rules:
      - alert: DetqDiskLow
        expr: detq_disk_free_bytes < 2 * 1024 ^ 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has less than 2 GiB free. Enlarge its disk, work off backlogs, or lower the setting retain of large topics.'
      - alert: DetqDiskFull
        expr: detq_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The disk of {{ $labels.instance }} is full, and publishes to its partitions are refused. Free space, or move its replicas with "detq cluster drain".'
      - alert: DetqMemoryShort
        expr: detq_memory_pressure > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is short of memory, and publishes with ids or delays are refused. Raise its --memory, or lower the setting dedup-window of busy topics.'
      - alert: DetqDiskStalled
        expr: detq_disk_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The disk of {{ $labels.instance }} does not answer. Read the kernel''s log; if the disk is failing, drain the node and replace it.'
      - alert: DetqSyncsSlow
        expr: rate(detq_sync_seconds_sum[5m]) / rate(detq_sync_seconds_count[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A sync on {{ $labels.instance }} takes over 100 ms on average. Stop what else uses its disk, or give it a faster one.'
      - alert: DetqFilesDamaged
        expr: increase(detq_files_damaged_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has found damaged files, and mends them from its peers if it can. Check the health of its disk.'
      - alert: DetqSegmentsNotMended
        expr: detq_segments_damaged > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot mend a segment, so some messages may be unreadable. Start the other replicas, or put back the file that its log names.'

  - name: detq-security
    rules:
      - alert: DetqEncryptionKeyMissing
        expr: detq_encryption_key_missing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} lacks a key that stored messages need. Give it the same --encryption-key-file as the other nodes.'
      - alert: DetqCertificateExpiring
        expr: detq_tls_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.instance }} has less than 14 days left. Renew it, then run "systemctl reload detq".'
      - alert: DetqReloadFailed
        expr: detq_reload_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'The last reload of {{ $labels.instance }} failed. Correct what its log names, and reload again before it next restarts.'
      - alert: DetqRequestsForbidden
        expr: rate(detq_requests_forbidden_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps refusing requests that are outside a user''s grants. Correct the client or the grants, or change the secret if it has leaked.'

  - name: detq-topics
    rules:
      - alert: DetqPartitionsLeaderless
        expr: max by (job) (detq_partitions_leaderless) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Some partitions have no leader, and take no requests. Start the nodes that "detq cluster status" says they wait for.'
      - alert: DetqUnderReplicated
        expr: sum by (job, topic) (detq_topic_under_replicated) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Topic {{ $labels.topic }} is short of replicas, and another failure may stop it. See which with "detq topic show {{ $labels.topic }}", and start their nodes.'
      - alert: DetqReplicaLagging
        expr: max by (job, topic) (detq_topic_replica_lag_entries) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A replica of topic {{ $labels.topic }} is far behind. Find it with "detq topic show {{ $labels.topic }}", and check its disk and network.'
      - alert: DetqOutboxBacklog
        expr: sum by (job, topic) (detq_topic_outbox) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Forwards or dead letters are piling up in topic {{ $labels.topic }}. Check that their target topics have leaders and room.'
      - alert: DetqDeletedTopicStuck
        expr: sum by (job) (detq_deleted_topics_outbox) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'A deleted topic cannot deliver its forwards or dead letters. "detq cluster status" names it. Check that their target topics have leaders and room.'

  - name: detq-groups
    rules:
      # Messages behind a failing key count as waiting, not as ready. A message has no age until its delay ends.
      # The group "redrive" of a dead-letter topic has no consumers: DetqDeadLettersUnhandled watches its backlog.
      - alert: DetqGroupBehind
        expr: >-
          max by (job, topic, group) (detq_group_oldest_age_seconds) > 900
          and sum by (job, topic, group) (detq_group_ready + detq_group_waiting) > 0
          unless on (job, topic, group) (detq_group_ready{group="redrive"} and on (job, topic) detq_topic_dead_letters)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Group {{ $labels.group }} of {{ $labels.topic }} has a backlog, and a message older than 15 minutes. Run "detq group show {{ $labels.topic }} {{ $labels.group }}", then mend what blocks its keys, add consumers or resume it.'
      - alert: DetqGroupRedelivering
        expr: >-
          sum by (job, topic, group) (rate(detq_group_redelivered_total[5m]))
          / sum by (job, topic, group) (rate(detq_group_delivered_total[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Over a quarter of the deliveries to group {{ $labels.group }} of {{ $labels.topic }} are repeats. Mend its consumers, or lengthen its lease if they are only slow.'
      - alert: DetqDeadLetters
        expr: sum by (job, topic, group) (increase(detq_group_dead_lettered_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Group {{ $labels.group }} of {{ $labels.topic }} has new dead letters. Read their Detq-Reason, mend the cause, then run "detq redrive {{ $labels.topic }} {{ $labels.group }}".'
      - alert: DetqDeadLettersUnhandled
        expr: sum by (job, topic) (detq_topic_dead_letters) > 0
        for: 15m
        keep_firing_for: 5m # A change of leader leaves a gap in the count, which must not end the alert.
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }} holds dead letters that nobody has dealt with. Run "detq read {{ $labels.topic }} --json" for their Detq-Origin and Detq-Reason, then redrive, consume or purge them.'
      - alert: DetqDeadLettersStuck
        expr: sum by (job, topic, group) (detq_group_dead_letters_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Dead letters of group {{ $labels.group }} of {{ $labels.topic }} are not reaching their topic. Check that it has leaders and room.'
      - alert: DetqMessagesExpired
        expr: sum by (job, topic, group) (increase(detq_group_expired_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Messages of {{ $labels.topic }} have expired before group {{ $labels.group }} settled them. Add consumers, or lengthen the TTL.'
