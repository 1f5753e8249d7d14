# Prometheus alert rules for wal2cdc-relay. The first expects the scrape job to be named wal2cdc-relay.
groups:
  - name: wal2cdc-relay
    rules:
      - alert: Wal2cdcRelayDown
        expr: up{job="wal2cdc-relay"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The relay does not answer, and its slot keeps WAL. Its log says why it has stopped.
      - alert: Wal2cdcRelayStalled
        expr: wal2cdc_relay_stalled_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: The relay has been held up for five minutes. Its log says by what.
      - alert: Wal2cdcRelayLagging
        expr: wal2cdc_relay_lag_seconds > 300 and wal2cdc_relay_connected == 1 and wal2cdc_relay_snapshot_running == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The sink is more than five minutes behind the database.
      - alert: Wal2cdcRelayKeepsMuchWal
        expr: wal2cdc_relay_lag_bytes > 10 * 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slot keeps more than 10 GB of WAL. Mind the server's disk and max_slot_wal_keep_size.
      - alert: Wal2cdcRelayReconnecting
        # A spare counts each look at the slot as an attempt.
        expr: increase(wal2cdc_relay_reconnects_total[15m]) > 20 and max_over_time(wal2cdc_relay_standing_by[15m]) == 0
        labels: {severity: warning}
        annotations:
          summary: The relay keeps losing the database or the sink.
      - alert: Wal2cdcRelayDeadLetters
        expr: increase(wal2cdc_relay_dead_letters_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The sink has refused records, which are now among the dead letters.
      - alert: Wal2cdcRelayUnloadedTables
        expr: wal2cdc_relay_unloaded_tables > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The sink lacks the earlier rows of a captured table. The log has the backfill command.
