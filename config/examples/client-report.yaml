format: 1
slug: client-report
name: Weekly client report
owner: admin
schedule: {days: [mon], at: 10:20}
connections:
  api: {kind: http}
processors:
  # A row has the fields id, name and email.
  - name: clients
    kind: table_rows
    config: {table: clients, each: week}
  - name: figures
    kind: http_request
    config:
      connection: api
      method: GET
      path: "/figures?client={{ id }}&from={{ meta.previous_start }}&to={{ meta.previous_end }}"
      save_as: figures
  - name: days
    kind: split
    config: {field: figures.days, save_as: line}
  - name: mail
    kind: report
    config:
      to: "{{ email }}"
      once_key: "{{ id }}"
      subject: "{{ name }}: week {{ meta.previous_period }}"
      columns: {Day: "{{ line.day }}", Orders: "{{ line.orders }}", Sum: "{{ line.sum }}"}
      totals: [Orders, Sum]
