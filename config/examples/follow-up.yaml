format: 1
slug: follow-up
name: Follow-up after three days
owner: admin
amount_field: total
auto_reprocess: true
schedule: {at: 00:00, every_minutes: 10}
connections:
  api: {kind: http}
processors:
  - name: orders
    kind: http_list
    config: {connection: api, path: /orders, items: orders, repeats: never}
  - name: look again
    kind: http_request
    delay: 3d
    # The limits are here, so that the order is looked up just before its reminder goes.
    window: {from: 10:00, to: 18:00, days: [mon, tue, wed, thu, fri]}
    hourly_limit: 50
    config: {connection: api, method: GET, path: "/orders/{{ id }}", save_as: now}
  - name: unpaid
    kind: decision
    config: {conditions: [{field: now.status, op: ne, value: paid}]}
  - name: remind
    kind: email
    after: unpaid.yes
    window: {from: 10:00, to: 18:00, days: [mon, tue, wed, thu, fri]}
    # And here too, or reminders that a mail outage has held up would all go at once.
    hourly_limit: 50
    config: {to: "{{ email }}", subject: "Order {{ id }} is waiting", body: "Order {{ id }} has not been paid for yet."}
