format: 1
slug: client-report
name: Weekly client report
owner: admin
schedule: {days: [mon], at: 10:20}
connections:
  api: {kind: http}
processors:
  # Every run reads every client, so a test does not use up the week. The report's once key stops a second mail.
  - name: clients
    kind: table_rows
    config: {table: clients, each: week, repeats: always}
  - name: figures
    kind: http_request
    config:
      connection: api
      method: GET
      path: "/figures?client={{ id }}&from={{ meta.previous_start }}&to={{ meta.previous_end }}"
      save_as: figures
  - name: days
    kind: split
    config:
      field: figures.days
      save_as: line
      # A client with a quiet week still gets a report.
      default: {day: "-", orders: "{{ 0 }}", sum: "{{ 0 }}"}
  - name: mail
    kind: report
    config:
      to: "{{ email }}"
      once_key: "{{ id }}"
      subject: "{{ name }}: week {{ meta.previous_period }}"
      file_name: "{{ name }} {{ meta.previous_period }}"
      columns: {Day: "{{ line.day }}", Orders: "{{ line.orders }}", Sum: "{{ line.sum }}"}
      totals: [Orders, Sum]
