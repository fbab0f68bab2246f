format: 1
slug: vacancies
name: Vacancy monitoring
owner: admin
schedule: {at: 00:00, every_minutes: 30}
connections:
  headhunter: {kind: headhunter}
  telegram: {kind: telegram}
processors:
  - name: search
    kind: headhunter
    config: {connection: headhunter, text: ERP}
  - name: keep
    kind: table
    config: {table: vacancies}
  - name: announce
    kind: telegram
    config:
      connection: telegram
      chat: "-1001"
      text: "{{ name | default: 'A vacancy' }}, {{ employer.name | default: 'no employer' }}: https://hh.ru/vacancy/{{ id }}"
