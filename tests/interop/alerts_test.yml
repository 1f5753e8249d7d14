# Cases for `promtool test rules`, which test_relay_package.py runs on the packaged rules.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy relay, a spare and a long first load raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="wal2cdc-relay", instance="a"}', values: 1x10 0 0 1x60}
      - {series: 'up{job="other"}', values: 0x70}
      - {series: 'wal2cdc_relay_stalled_seconds{instance="a"}', values: 0x10 40 0x60}
      - {series: 'wal2cdc_relay_dead_letters_total{instance="a"}', values: 3x70}
      - {series: 'wal2cdc_relay_unloaded_tables{instance="a"}', values: 0x70}
      - {series: 'wal2cdc_relay_reconnects_total{instance="spare"}', values: 0+12x70}
      - {series: 'wal2cdc_relay_standing_by{instance="spare"}', values: 1x70}
      - {series: 'wal2cdc_relay_lag_seconds{instance="loading"}', values: 0+60x70}
      - {series: 'wal2cdc_relay_lag_bytes{instance="loading"}', values: 0+1000000x70}
      - {series: 'wal2cdc_relay_connected{instance="loading"}', values: 1x70}
      - {series: 'wal2cdc_relay_snapshot_running{instance="loading"}', values: 1x70}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[70m])', eval_time: 70m, exp_samples: []}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="wal2cdc-relay", instance="a"}', values: 0x70}
      - {series: 'wal2cdc_relay_stalled_seconds{instance="a"}', values: 0+60x70}
      - {series: 'wal2cdc_relay_lag_seconds{instance="a"}', values: 0+60x70}
      - {series: 'wal2cdc_relay_lag_bytes{instance="a"}', values: 0+1000000000x70}
      - {series: 'wal2cdc_relay_connected{instance="a"}', values: 1x70}
      - {series: 'wal2cdc_relay_snapshot_running{instance="a"}', values: 0x70}
      - {series: 'wal2cdc_relay_reconnects_total{instance="a"}', values: 0+2x70}
      - {series: 'wal2cdc_relay_standing_by{instance="a"}', values: 0x70}
      - {series: 'wal2cdc_relay_dead_letters_total{instance="a"}', values: 0x30 1x40}
      - {series: 'wal2cdc_relay_unloaded_tables{instance="a"}', values: 1x70}
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing", instance="a"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="Wal2cdcRelayDown"}', value: 1}
          - {labels: '{alertname="Wal2cdcRelayStalled"}', value: 1}
          - {labels: '{alertname="Wal2cdcRelayLagging"}', value: 1}
          - {labels: '{alertname="Wal2cdcRelayKeepsMuchWal"}', value: 1}
          - {labels: '{alertname="Wal2cdcRelayReconnecting"}', value: 1}
          - {labels: '{alertname="Wal2cdcRelayDeadLetters"}', value: 1}
          - {labels: '{alertname="Wal2cdcRelayUnloadedTables"}', value: 1}
