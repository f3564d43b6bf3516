# From the repository's root:
#   deploy/release && docker build -t wrenmq -f deploy/container/Dockerfile dist/image
FROM scratch
ARG TARGETARCH
ARG TARGETVARIANT
ADD ${TARGETARCH}${TARGETVARIANT}.tar /
USER 65532:65532
ENV WRENMQ_CONFIG=/etc/wrenmq/wrenmq.toml WRENMQ_DATA_DIR=/var/lib/wrenmq
VOLUME /var/lib/wrenmq
EXPOSE 1883 5672 15672 15675 15692
HEALTHCHECK --interval=30s --timeout=15s --start-period=10m CMD ["/usr/bin/wrenmq", "healthcheck"]
ENTRYPOINT ["/usr/bin/wrenmq"]
CMD ["serve"]
