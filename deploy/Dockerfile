# From the project's root: docker build -f deploy/Dockerfile -t sluice .
FROM python:3.11-slim AS build
RUN python -m venv /opt/sluice
COPY requirements.txt /source/
RUN /opt/sluice/bin/pip install --no-cache-dir -r /source/requirements.txt
COPY . /source
RUN /opt/sluice/bin/pip install --no-cache-dir --no-deps /source

FROM python:3.11-slim
RUN useradd --system --uid 900 --home-dir /var/lib/sluice sluice && install -d -o sluice -m 700 /var/lib/sluice
COPY --from=build /opt/sluice /opt/sluice
ENV PATH=/opt/sluice/bin:$PATH SLUICE_HOME=/var/lib/sluice PYTHONUNBUFFERED=1
USER sluice
WORKDIR /var/lib/sluice
VOLUME /var/lib/sluice
EXPOSE 8000
ENTRYPOINT ["sluice"]
CMD ["serve", "--host", "0.0.0.0"]
