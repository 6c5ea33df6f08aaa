# docker compose up                        the server, Prometheus and Grafana
# docker compose --profile gpu up          and a GPU server, on port 50052
# docker compose --profile load-test up    and five minutes of traffic
#
# OCTAVO_CONFIG_DIR=deploy/config docker compose up    serves the octavo.yml of that folder
name: octavo

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *confined
  environment:
    OCTAVO_MODELS: ${OCTAVO_MODELS:-} # with none here or in the file, google-t5/t5-small
    OCTAVO_CONFIG: ${OCTAVO_CONFIG_DIR:+/config/octavo.yml}
    HF_TOKEN:
  volumes:
    - models:/models
    # The folder, since a mount of the file alone would keep the old one after a rename.
    - type: bind
      source: ${OCTAVO_CONFIG_DIR:-./deploy/config}
      target: /config
      read_only: true
      bind: { create_host_path: false }
  restart: unless-stopped
  stop_grace_period: 35s # more than --drain-seconds
  networks:
    default:
      aliases: [servers] # Prometheus scrapes every address that has this name

services:
  octavo:
    <<: *server
    build: { context: ., target: cpu }
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8000:8000"]

  octavo-gpu:
    <<: *server
    profiles: [gpu]
    build: { context: ., target: gpu }
    ports: ["127.0.0.1:50052:50051", "127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.1.0
    environment:
      # There is no account, and so no password. Whoever reaches the port may look, and no more.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/octavo.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

  load-test:
    <<: *confined
    profiles: [load-test]
    build: { context: ., target: cpu }
    environment:
      OCTAVO_SERVER: octavo:50051
    command: [bench, --concurrency=16, --duration=300, --input-tokens=16-64, --max-tokens=32]
    healthcheck: { disable: true }
    depends_on:
      octavo: { condition: service_healthy }

volumes:
  models:
  prometheus:
  grafana:
