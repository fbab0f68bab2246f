format: 1
slug: await-payment
name: Wait three days for the payment
owner: admin
connections:
  api: {kind: http}
processors:
  - name: payments
    kind: webhook
    config: {key: "payment-{{ id }}"}
  - name: orders
    kind: webhook
    config: {key: "order-{{ id }}"}
  - name: paid
    kind: await
    after: orders
    config: {event: payments, match: "{{ id }}", event_match: "{{ order_id }}", timeout: 3d, save_as: payment}
  - name: ship
    kind: http_request
    after: paid.yes
    config:
      connection: api
      path: /shipments
      body: {order: "{{ id }}", payment: "{{ payment.id }}"}
      once_per: ever
      once_key: "{{ id }}"
  - name: remind
    kind: email
    after: paid.no
    config:
      to: "{{ email }}"
      subject: "Order {{ id }} is waiting"
      body: "Order {{ id }} has not been paid for yet."
      once_per: ever
      once_key: "{{ id }}"
