apiVersion: 1
providers:
  - name: sherwood
    type: file
    options: { path: /dashboards }
