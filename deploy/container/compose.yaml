# After deploy/release, in this folder:
#   mkdir -m 700 secrets && openssl rand -hex 16 > secrets/admin-password && chmod 644 secrets/admin-password
#   docker compose up -d
services:
  wrenmq:
    image: wrenmq
    build:
      context: ../../dist/image
      dockerfile: ../../deploy/container/Dockerfile
    restart: unless-stopped
    environment:
      WRENMQ_FIRST_USER: admin
      WRENMQ_FIRST_PASSWORD_FILE: /run/secrets/admin-password
    secrets: [admin-password]
    ports:
      - "1883:1883" # MQTT
      - "15675:15675" # MQTT over WebSocket
      - "5672:5672" # AMQP
      - "127.0.0.1:15672:15672" # management, over HTTPS
      - "127.0.0.1:15692:15692" # metrics
    volumes:
      - data:/var/lib/wrenmq
    ulimits:
      nofile: 524288
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:

secrets:
  admin-password:
    file: secrets/admin-password
