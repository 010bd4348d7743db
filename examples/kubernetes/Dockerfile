# From the checkout, after `./dev package`:
#   docker build -f examples/kubernetes/Dockerfile -t verbstat:0.1.0 build
FROM debian:12-slim
COPY verbstat_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends /tmp/verbstat_*.deb \
 && rm -rf /tmp/verbstat_*.deb /var/lib/apt/lists/*
ENTRYPOINT ["verbstat"]
CMD ["serve"]
