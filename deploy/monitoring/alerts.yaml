# Prometheus alert rules. The first expects the scrape job to be called wrenmq.
groups:
  - name: wrenmq
    rules:
      - alert: WrenMQDown
        expr: up{job="wrenmq"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus cannot reach the broker."}
      - alert: WrenMQPublishersBlocked
        expr: wrenmq_alarm == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Publishers wait, because of the {{ $labels.alarm }} alarm."}
      - alert: WrenMQStoreDamaged
        expr: wrenmq_store_damage > 0 or wrenmq_store_lost_messages_total > 0
        labels: {severity: critical}
        annotations: {summary: "The data folder is damaged. The log names the files."}
      - alert: WrenMQDiskFillsUp
        expr: predict_linear(wrenmq_disk_spare_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "At this rate publishers will have to wait within four hours."}
      - alert: WrenMQMemoryNearLimit
        expr: process_resident_memory_bytes / (wrenmq_memory_limit_bytes > 0) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The broker uses over 80% of its memory limit."}
      - alert: WrenMQDescriptorsNearLimit
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) wrenmq_build_info
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "New connections will soon be refused."}
      - alert: WrenMQSlowDisk
        expr: rate(wrenmq_journal_sync_duration_seconds_sum[5m]) / rate(wrenmq_journal_sync_duration_seconds_count[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A sync takes over half a second, and acknowledgements wait for it."}
      - alert: WrenMQDropsMessages
        expr: increase(wrenmq_messages_dropped_total{reason=~"overload|limit|delivery_limit|dead_letter_cycle|too_large|abandoned"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages were dropped, for the reason {{ $labels.reason }}."}
      - alert: WrenMQQueuesUnattended
        expr: wrenmq_backlog_messages{protocol="amqp"} > 0 and on (job, instance) wrenmq_consumers == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Queues hold messages, and there is no consumer."}
      - alert: WrenMQLoginsFail
        expr: rate(wrenmq_refusals_total{kind="login"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "More than one login a second is refused."}
      - alert: WrenMQCertificateExpires
        expr: wrenmq_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The server's certificate expires within two weeks."}
      - alert: WrenMQHasNoUser
        expr: wrenmq_setup_mode == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The broker is in setup mode: every program on its machine has all rights."}
